// Each cell's distribution given the other observed cells of its row. Lanes run across components.
//
// Eliminating a row's gaps from a precision Λ leaves P, the precision of its observed cells, and g = P (x −
// μ). Given the other cells, column j has the covariance Pjj⁻¹ and the mean xj − Pjj⁻¹ gj.
#pragma once

#include "tile.hpp"

namespace gaussmix {
namespace {
namespace left_out {

using V = Vec<double>;
// A band of components serves this many rows while it is in cache.
constexpr size_t kRows = 16;

INLINE V root_of(V x) {
  for (size_t lane = 0; lane < kLanes<double>; ++lane) x[lane] = __builtin_sqrt(x[lane]);
  return x;
}

// One row under one vector of components.
struct Work {
  const LeftOut& in;
  V *apart, *pulls, *eliminated, *block;
  size_t n_gaps = 0;
  const double* precision = nullptr;

  Work(Arena& arena, const LeftOut& problem)
      : in(problem),
        apart(arena.take<V>(in.d)),
        pulls(arena.take<V>(in.d)),
        eliminated(arena.take<V>(in.d * in.d)),
        block(arena.take<V>(in.widest * in.widest)) {}

  V entry(size_t a, size_t b) const { return load<V>(precision + (a * in.d + b) * kLeftOutBand); }

  // An entry of P. Rounding could leave a diagonal one with the wrong sign.
  V remaining(size_t a, size_t b) const {
    V sum = entry(a, b);
    for (size_t t = 0; t < n_gaps; ++t) sum -= eliminated[t * in.d + a] * eliminated[t * in.d + b];
    return a == b ? greater(sum, 1e-15 * entry(a, a)) : sum;
  }

  // Sets `pulls` to g, and returns the log of weight times density, up to a constant.
  V observe(const double* x, size_t c) {
    const size_t d = in.d;
    precision = in.precisions + c / kLeftOutBand * d * d * kLeftOutBand + c % kLeftOutBand;
    for (size_t a = 0; a < d; ++a) apart[a] = x[a] == x[a] ? x[a] - load<V>(in.means + a * in.k + c) : V{};
    V twice = {};
    for (size_t a = 0; a < d; a += 4) {
      V sums[4] = {};
      for (size_t b = 0; b < d; ++b) {
        UNROLLED for (size_t i = 0; i < 4; ++i) sums[i] += entry(lesser(a + i, d - 1), b) * apart[b];
      }
      for (size_t i = 0; i < 4 && a + i < d; ++i) pulls[a + i] = sums[i], twice += sums[i] * apart[a + i];
    }
    n_gaps = 0;
    for (size_t gap = 0; gap < d; ++gap) {
      if (x[gap] == x[gap]) continue;
      const V pivot = remaining(gap, gap), scale = 1 / root_of(pivot), step = pulls[gap] * scale;
      V* row = eliminated + n_gaps * d;
      for (size_t a = 0; a < d; ++a) row[a] = entry(gap, a) * scale;
      for (size_t t = 0; t < n_gaps; ++t) {
        const V factor = eliminated[t * d + gap] * scale;
        for (size_t a = 0; a < d; ++a) row[a] -= factor * eliminated[t * d + a];
      }
      for (size_t a = 0; a < d; ++a) pulls[a] -= step * row[a];
      twice += log_of<double>(pivot) - step * step;
      ++n_gaps;
    }
    return load<V>(in.heights + c) - 0.5 * twice;
  }

  // Writes the means and variances of q coordinates, and returns minus their log density, up to a constant.
  V hide(const double* x, size_t first, size_t q, size_t stride, double* means, double* variances) {
    for (size_t a = 0; a < q; ++a) {
      for (size_t b = 0; b <= a; ++b) block[a * q + b] = block[b * q + a] = remaining(first + a, first + b);
    }
    // Gauss-Jordan elimination, in place.
    V determinant = splat(1.0);
    for (size_t p = 0; p < q; ++p) {
      const V pivot = greater(block[p * q + p], 1e-15 * entry(first + p, first + p)), scale = 1 / pivot;
      determinant *= pivot, block[p * q + p] = splat(1.0);
      for (size_t b = 0; b < q; ++b) block[p * q + b] *= scale;
      for (size_t a = 0; a < q; ++a) {
        if (a == p) continue;
        const V factor = block[a * q + p];
        block[a * q + p] = V{};
        for (size_t b = 0; b < q; ++b) block[a * q + b] -= factor * block[p * q + b];
      }
    }
    V twice = -log_of<double>(determinant);
    for (size_t a = 0; a < q; ++a) {
      V shift = {};
      for (size_t b = 0; b < q; ++b) shift += block[a * q + b] * pulls[first + b];
      twice += shift * pulls[first + a];
      store(means + (first + a) * stride, x[first + a] - shift);
      store(variances + (first + a) * stride, block[a * q + a]);
    }
    return 0.5 * twice;
  }
};

inline void normalise(double* logs, size_t k, double cutoff) {
  V tops = splat(-kInfinity), total = {};
  for (size_t c = 0; c < k; c += kLanes<double>) tops = greater(tops, load<V>(logs + c));
  double top = tops[0];
  for (size_t lane = 1; lane < kLanes<double>; ++lane) top = greater(top, tops[lane]);
  for (size_t c = 0; c < k; c += kLanes<double>) {
    V share[] = {load<V>(logs + c) - top};
    exp_in_place(share, cutoff);
    store(logs + c, share[0]), total += share[0];
  }
  const double scale = 1 / sum_lanes<double>(total);
  for (size_t c = 0; c < k; ++c) logs[c] *= scale;
}

inline size_t scratch_bytes(const LeftOut& in) {
  Arena arena{nullptr};
  Work measured(arena, in);
  return arena.used;
}

inline void run(const LeftOut& in, void* scratch, double* shares, double* means, double* variances) {
  Arena arena{scratch};
  Work work(arena, in);
  const size_t stride = in.n * in.k;
  for (size_t begin = 0; begin < in.n; begin += kRows) {
    const size_t end = lesser(begin + kRows, in.n);
    for (size_t c = 0; c < in.k; c += kLanes<double>) {
      for (size_t i = begin; i < end; ++i) {
        const double* x = in.points + i * in.d;
        const auto tilt = [&](size_t j) {
          return load<V>(in.tilts + in.classes[i * in.columns + j] * in.k + c);
        };
        V whole = work.observe(x, c);
        for (size_t j = 0; j < in.columns; ++j) whole += tilt(j);
        for (size_t j = 0, at = i * in.k + c; j < in.columns; ++j) {
          const size_t first = in.starts[j], q = in.starts[j + 1] - first;
          if (x[first] != x[first]) continue;
          store(shares + j * stride + at,
                whole - tilt(j) + work.hide(x, first, q, stride, means + at, variances + at));
        }
      }
    }
    for (size_t i = begin; i < end; ++i) {
      for (size_t j = 0; j < in.columns; ++j) {
        const double cell = in.points[i * in.d + in.starts[j]];
        double* own = shares + j * stride + i * in.k;
        if (cell == cell) {
          normalise(own, in.k, in.cutoff);
        } else {
          __builtin_memset(own, 0, in.k * sizeof(double));
        }
      }
    }
  }
}

}  // namespace left_out
}  // namespace
}  // namespace gaussmix
