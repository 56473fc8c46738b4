// The E-step: from a pass's sums to moments.
#pragma once

#include "records.hpp"

namespace gaussmix::em {

// The kernel's pass, about `centres`. It leaves sums in the state's moments.
void add_up(Job& job, const Rows& rows, const Vector& centres, State& state);

// Sets the objective. A model that has failed gets −inf, and sums that do no harm.
void judge_sums(State& state);

// Turns sums about the centres into moments about the means.
void to_moments(const Algebra& algebra, const Vector& centres, Moments& moments);

// Whether a mean lies so far from its centre that the sums have cancelled, and must be taken again.
bool has_cancelled(const Vector& centres, const State& state, bool by_labels);

}  // namespace gaussmix::em
