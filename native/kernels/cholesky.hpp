// From a covariance to its precision's Cholesky factor, without BLAS and its threads.
#pragma once

#include "simd.hpp"

namespace gaussmix {
namespace {

// Of a column's own variance, less than this cannot be told from rounding once the others are taken out.
constexpr double kSmallestPivot = 1e-13;

// out[j] −= Σp weights[p × step] × rows[p][j] for j in [from, d). With `upper`, row p starts at from + p.
inline void subtract_rows(double* __restrict out, const double* weights, size_t step, const double* rows,
                          size_t count, size_t from, size_t d, bool upper) {
  using V = Vec<double>;
  constexpr size_t lanes = kLanes<double>;
  size_t j = from;
  auto sweep = [&](auto width) {
    for (constexpr size_t n = width.value; j + n * lanes <= d; j += n * lanes) {
      V sums[n] = {};
      for (size_t p = 0, used = upper ? lesser(count, j + n * lanes - from) : count; p < used; ++p) {
        UNROLLED for (size_t i = 0; i < n; ++i) sums[i] +=
            weights[p * step] * load<V>(rows + p * d + j + i * lanes);
      }
      UNROLLED for (size_t i = 0; i < n; ++i)
          store(out + j + i * lanes, load<V>(out + j + i * lanes) - sums[i]);
    }
  };
  sweep(Size<4>{});
  sweep(Size<1>{});
  for (size_t p = 0; j < d && p < count; ++p) {
    for (size_t i = j; i < d; ++i) out[i] -= weights[p * step] * rows[p * d + i];
  }
}

inline int factorize(double* cov, size_t d, const double* floor, double* factor, double* work) {
  int status = 0;
  // cov = Rᵀ R, a row at a time.
  for (size_t i = 0; i < d; ++i) {
    double* row = factor + i * d;
    for (size_t j = 0; j < d; ++j) row[j] = j < i ? 0 : cov[i * d + j];
    subtract_rows(row, factor + i, d, factor, i, i, d, false);
    const double least = floor ? greater(floor[i], kSmallestPivot * cov[i * d + i]) : 0;
    // Rounding can leave a pivot slightly negative; one well below zero means that cov is no covariance.
    if (row[i] < least && row[i] > -1e-3 * __builtin_fabs(cov[i * d + i]) - least && floor) {
      cov[i * d + i] += least - row[i];
      row[i] = least;
      status = 1;
    }
    if (!(row[i] > 0 && row[i] < kInfinity)) return 2;
    const double scale = 1 / __builtin_sqrt(row[i]);
    for (size_t j = i + 1; j < d; ++j) row[j] *= scale;
    row[i] = scale;
  }
  // U = R⁻¹, from the last row up. The diagonal is already inverted.
  for (size_t i = d - 1; i-- > 0;) {
    double* row = factor + i * d;
    for (size_t j = i + 1; j < d; ++j) work[j] = 0;
    subtract_rows(work, row + i + 1, 1, row + d, d - i - 1, i + 1, d, true);
    for (size_t j = i + 1; j < d; ++j) row[j] = work[j] * row[i];
  }
  return status;
}

}  // namespace
}  // namespace gaussmix
