// Whole passes over the rows, shared among threads.
#pragma once

#include <span>

#include "pool.hpp"

namespace gaussmix {

// Each model's statistics. `single` allows float32 lanes.
void accumulate(Job& job, const Rows& rows, std::span<const Model> models, bool single,
                std::span<const Stats> out);

void evaluate(Job& job, const Rows& rows, const Model& model, const Scores& out);

struct Survey {
  double n_rows, n_missing, total;
};

// Writes each column's observed weight, mean, and sum of squares about it.
Survey survey(Job& job, const Rows& rows, double* observed, double* mean, double* squares);

// Kernels::factorize for `count` matrices, or diagonals. A failed one gets the identity as its factor.
// With `each_floor`, another floor follows after every so many matrices.
void factorize(Job& job, double* covs, size_t count, size_t d, bool diagonal, const double* floor,
               double* factors, int8_t* status, size_t each_floor = 0);

// Adds up add(range, scratch, sums) over all rows, for a kernel that compares them with k points.
void sum_over_rows(Job& job, const Rows& rows, size_t k, std::vector<double>& total,
                   Task<Range, void*, double*> add);

// Whether each code is a gap or one of so many levels.
bool codes_below(const Rows& rows, size_t n_levels);

double cell(const Rows& rows, size_t row, size_t column);

}  // namespace gaussmix
