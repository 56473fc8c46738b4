// The steps of a logit gate and of regressions. The arrays are those of gaussmix.stats.GATE and SLOPES.
#pragma once

#include "records.hpp"

namespace gaussmix::em {

// From sums a row to each component's regression. The moments' means are still shifts from the centres.
void to_slopes(const Array* tails, Moments& moments, Array& products);
void fit_slopes(const Moments& moments, const Array& found, Array& slopes);

// From sums a row to where Newton's method would go, and where it stands.
void to_logits(const Vector& counts, Array& sums);

// `given` holds q origins, how far the covariates and their bulk reach from them, and the q × q ridge on each
// class's slopes.
void fit_gate(const double* given, size_t q, const Moments& moments, Estimate& estimate);
void charge_gate(const double* given, size_t q, Estimate& estimate);

// Their Fisher information times a change. `whole` and `out` are laid out from the counts on, and the extra's
// own part begins at `at`.
void measure_slopes(const Moments& moments, const double* precisions, const double* whole, size_t at,
                    double* out);
void measure_gate(const Moments& moments, const double* whole, size_t at, double* out);

}  // namespace gaussmix::em
