// Starts for EM, on rows without gaps.
#pragma once

#include "pool.hpp"

namespace gaussmix {

// Greedy k-means++: each centre after the first is the best of `trials` rows drawn in proportion to weight
// times squared distance. `uniforms` holds (k − 1) × trials draws from [0, 1); `chosen[0]` is given.
void seed_centres(Job& job, const Rows& rows, size_t k, size_t trials, const double* uniforms,
                  int64_t* chosen);

// Lloyd's steps from the chosen rows, until no label changes or the centres' squared moves add up to at most
// `tolerance`. The labels are those of the final centres.
void lloyd(Job& job, const Rows& rows, size_t k, const int64_t* chosen, size_t max_steps, double tolerance,
           int32_t* labels);

}  // namespace gaussmix
