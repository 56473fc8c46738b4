// Passes in which a component meets only the rows that are listed for it.
#pragma once

#include "pool.hpp"

namespace gaussmix {

// Scores every row under every component, and lists those within reach.
// Writes the exact loglik and log certainty to `totals`. False if the rows have gaps, or there
// are more than `room` pairs.
bool shortlist(Job& job, const Rows& rows, const Model& model, Reach reach, int64_t* starts, int32_t* members,
               size_t room, double* totals);

// The statistics of the listed pairs alone. Each row must be contiguous, and the form diagonal or full.
void accumulate(Job& job, const Rows& rows, const Model& model, Shortlists lists, const Stats& out);

}  // namespace gaussmix
