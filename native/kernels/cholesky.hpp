// From a covariance to its precision's Cholesky factor, without BLAS and its threads.
#pragma once

#include "simd.hpp"

namespace gaussmix {
namespace {

// Of a column's own variance, less than this cannot be told from rounding once the others are taken out.
constexpr double kSmallestPivot = 1e-13;
// Up to so many columns, loops would cost more than the arithmetic.
constexpr size_t kFewColumns = 6;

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

// Raises a pivot to its floor, and the column's variance with it. False if it is still not positive.
INLINE bool check_pivot(double& pivot, double& variance, const double* floor, int& status) {
  const double least = floor ? greater(*floor, kSmallestPivot * variance) : 0;
  // Rounding can leave a pivot slightly negative; one well below zero means that cov is no covariance.
  if (pivot < least && pivot > -1e-3 * __builtin_fabs(variance) - least && floor)
    variance += least - pivot, pivot = least, status = 1;
  return pivot > 0 && pivot < kInfinity;
}

// The steps of factorize, in registers.
template <size_t D>
int factorize_few(double* cov, const double* floor, double* factor) {
  int status = 0;
  double r[D][D] = {};
  UNROLLED for (size_t i = 0; i < D; ++i) {
    UNROLLED for (size_t j = i; j < D; ++j) {
      r[i][j] = cov[i * D + j];
      UNROLLED for (size_t p = 0; p < i; ++p) r[i][j] -= r[p][i] * r[p][j];
    }
    if (!check_pivot(r[i][i], cov[i * D + i], floor ? floor + i : nullptr, status)) return 2;
    r[i][i] = 1 / __builtin_sqrt(r[i][i]);
    UNROLLED for (size_t j = i + 1; j < D; ++j) r[i][j] *= r[i][i];
  }
  UNROLLED for (size_t done = 1; done < D; ++done) {
    UNROLLED for (size_t back = 0; back < done; ++back) {
      const size_t i = D - 1 - done, j = D - 1 - back;
      double sum = 0;
      UNROLLED for (size_t p = i + 1; p <= j; ++p) sum -= r[i][p] * r[p][j];
      r[i][j] = sum * r[i][i];
    }
  }
  UNROLLED for (size_t i = 0; i < D * D; ++i) factor[i] = r[i / D][i % D];
  return status;
}

inline int factorize(double* cov, size_t d, const double* floor, double* factor, double* work) {
  int status = 0;
  if (0 < d && d <= kFewColumns) {
    with_size<kFewColumns>(d, [&](auto size) { status = factorize_few<size.value>(cov, floor, factor); });
    return status;
  }
  // cov = Rᵀ R, a row at a time.
  for (size_t i = 0; i < d; ++i) {
    double* row = factor + i * d;
    for (size_t j = 0; j < d; ++j) row[j] = j < i ? 0 : cov[i * d + j];
    subtract_rows(row, factor + i, d, factor, i, i, d, false);
    if (!check_pivot(row[i], cov[i * d + i], floor ? floor + i : nullptr, status)) return 2;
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
