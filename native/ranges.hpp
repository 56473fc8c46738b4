// Passes in which each model, or each start, has a range of the rows to itself.
#pragma once

#include <span>

#include "pool.hpp"

namespace gaussmix {

Rows part_of(Rows rows, Range range);

// Runs task(job, i, rows of range i) for each range, so that no range's result depends on the others.
// `work` is about the multiply-adds of one row.
void each_range(Job& job, const Rows& rows, std::span<const Range> ranges, double work,
                Task<Job&, size_t, const Rows&> task);

// Rows are seen as (row − origin) × map, where a gap lies at the origin.
struct View {
  const double *origin, *map;  // d; and d × width, or the d scales of a diagonal map
  size_t width;
  bool diagonal;
};

// One way to cut rows into k parts: greedy k-means++ and Lloyd's steps or, with no steps, random centres.
struct Cutting {
  size_t k, trials, steps;
  const double* uniforms;  // 1 + (k − 1) × trials draws from [0, 1)
  int32_t* labels;
  uint64_t* hash;  // the same for the same partition, whatever its numbering
};

void partition(Job& job, const Rows& rows, const View& view, std::span<const Cutting> cuttings);

}  // namespace gaussmix
