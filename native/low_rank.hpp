// Passes for covariances L Lᵀ + a diagonal. A row is its mean, plus L times q standard factors z, plus noise.
#pragma once

#include <span>

#include "pool.hpp"

namespace gaussmix {

// How many doubles one model adds into.
size_t sums_of(const LowRank&);

// Writes the sums of one model after another, as LowRankPass lays them out.
void accumulate(Job& job, const Rows& rows, std::span<const LowRank> models, double* sums);
void evaluate(Job& job, const Rows& rows, const LowRank& model, const Scores& out);

}  // namespace gaussmix
