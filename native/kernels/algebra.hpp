// Dense arithmetic for the steps between passes, without BLAS and its threads.
#pragma once

#include "simd.hpp"

namespace gaussmix {
namespace {
namespace algebra {

using V = Vec<double>;
constexpr size_t kWidth = kLanes<double>;

// Σ log x[i × step]. Ordinary factors share one log.
inline double log_product(const double* x, size_t step, size_t n) {
  const auto is_ordinary = [](double value) { return 1e-100 < value && value < 1e100; };
  double product = 1, sum = 0;
  for (size_t i = 0; i < n; ++i) {
    if (is_ordinary(product * x[i * step]))
      product *= x[i * step];
    else
      sum += __builtin_log(x[i * step]);
  }
  return sum + __builtin_log(product);
}

inline double dot(const double* x, const double* y, size_t n) {
  V even{}, odd{};
  size_t i = 0;
  for (; i + 2 * kWidth <= n; i += 2 * kWidth) {
    even += load<V>(x + i) * load<V>(y + i);
    odd += load<V>(x + i + kWidth) * load<V>(y + i + kWidth);
  }
  if (i + kWidth <= n) even += load<V>(x + i) * load<V>(y + i), i += kWidth;
  double sum = i ? sum_lanes<double>(even + odd) : 0;
  for (; i < n; ++i) sum += x[i] * y[i];
  return sum;
}

inline void add(double* __restrict y, double scale, const double* __restrict x, size_t n) {
  size_t i = 0;
  for (; i + kWidth <= n; i += kWidth) store(y + i, load<V>(y + i) + scale * load<V>(x + i));
  for (; i < n; ++i) y[i] = in_register(y[i] + scale * x[i]);
}

inline void rotate(double* __restrict x, double* __restrict y, size_t n, double cosine, double sine) {
  for (size_t i = 0; i < n; ++i) {
    const double from = x[i];
    x[i] = cosine * from + sine * y[i];
    y[i] = cosine * y[i] - sine * from;
  }
}

// Height rows of the product, by Count values of type T.
template <class T, size_t Height, size_t Count>
INLINE void multiply_block(const double* a, const double* b, double* out, size_t inner, size_t rows,
                           size_t columns) {
  constexpr size_t width = sizeof(T) / sizeof(double);
  T sums[Height * Count] = {};
  for (size_t p = 0; p < inner; ++p, a += rows, b += columns) {
    UNROLLED for (size_t i = 0; i < Height; ++i) {
      UNROLLED for (size_t j = 0; j < Count; ++j) sums[i * Count + j] += a[i] * load<T>(b + j * width);
    }
  }
  UNROLLED for (size_t i = 0; i < Height * Count; ++i)
      store(out + i / Count * columns + i % Count * width, sums[i]);
}

// The last block in each direction overlaps the one before it.
template <class T, size_t Height, size_t Count>
void multiply_by(const double* a, const double* b, double* out, size_t inner, size_t rows, size_t columns) {
  constexpr size_t width = Count * sizeof(T) / sizeof(double);
  for (size_t left = 0; left < columns; left += width) {
    for (size_t top = 0; top < rows; top += Height) {
      const size_t i = lesser(top, rows - Height), j = lesser(left, columns - width);
      multiply_block<T, Height, Count>(a + i, b + j, out + i * columns + j, inner, rows, columns);
    }
  }
}

inline void multiply(const double* a, const double* b, double* out, size_t inner, size_t rows,
                     size_t columns) {
  if (inner == rows && rows == columns && rows > 0 && rows < 4) {
    return with_size<3>(rows, [&](auto size) {
      multiply_block<double, size.value, size.value>(a, b, out, size.value, size.value, size.value);
    });
  }
  const auto by = columns < kWidth       ? multiply_by<double, 1, 1>
                  : rows < 4             ? multiply_by<V, 1, 1>
                  : columns < 2 * kWidth ? multiply_by<V, 4, 1>
                                         : multiply_by<V, 4, 2>;
  by(a, b, out, inner, rows, columns);
}

}  // namespace algebra
}  // namespace
}  // namespace gaussmix
