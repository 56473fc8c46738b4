// Passes in which each model, or each start, has a range of the rows to itself.
#pragma once

#include <span>

#include "pool.hpp"

namespace gaussmix {

// Runs task(job, i, rows of range i) for each range, so that no range's result depends on the others.
// `work` is about the multiply-adds of one row.
void each_range(Job& job, const Rows& rows, std::span<const Range> ranges, double work,
                const std::function<void(Job&, size_t, const Rows&)>& task);

// How to cut rows into k parts. They are seen as (row − origin) × map, where a gap lies at the origin.
struct Cutting {
  const double *origin, *map;  // d, and d × width
  size_t width, k, trials, steps;
  const double* uniforms;  // 1 + (k − 1) × trials draws from [0, 1)
};

// Greedy k-means++, and then Lloyd's steps.
void partition(Job& job, const Rows& rows, const Cutting& cutting, int32_t* labels);

}  // namespace gaussmix
