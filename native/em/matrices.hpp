// Symmetric matrices, and stacks of them.
#pragma once

#include "records.hpp"

namespace gaussmix::em {

// matrix += scale × v vᵀ, or its diagonal.
void add_outer(const Shape& shape, double* matrix, double scale, const double* v);

// The average of a stack of matrices of `each` values, weighted by their counts.
Scratch pooled(Values stack, Values counts, size_t each);

// The counts behind each matrix of a stack.
Scratch counts_behind(const Shape& shape, Values counts);

// Σ log Uii of a factor, which is half the log determinant of the precision.
double log_root_det(const Algebra& algebra, const Shape& shape, const double* factor);

// The factor of one matrix, with a pivot that rounding has lost raised. NaN if it is no covariance.
Scratch factor_of(Job& job, const Shape& shape, const double* matrix, const double* floor = nullptr);

// U Uᵀ.
void precision_of(const Algebra& algebra, const Shape& shape, const double* factor, double* precision);
const Vector& precisions(Job& job, Estimate& estimate);

// The ascending eigenvalues of a positive semidefinite matrix, and their vectors as rows. Small ones keep
// their digits beside columns in very different units.
void eigen(const Algebra& algebra, const double* matrix, size_t d, double* values, double* axes);

// Σ values[i] × axes[i] axes[i]ᵀ.
void from_axes(const Algebra& algebra, const double* values, const double* axes, size_t d, double* matrix);

Scratch transposed(const double* matrix, size_t d);

}  // namespace gaussmix::em
