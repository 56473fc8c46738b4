// Many mixtures on the line, each at a point of its own: the sums from which quantiles are sought.
#pragma once

#include "tile.hpp"

namespace gaussmix {
namespace {

// Chebyshev fit of Φ(−z) exp(z²/2) (z + 5) in t = (z − 5) / (z + 5), for z in [0, 40], highest power first.
constexpr double kTail[] = {
    2.2061860857956886e-09, 7.573702456952603e-09,  -1.0623937439932971e-08, -6.65400740125251e-08,
    4.385236079192329e-08,  4.343124300104718e-07,  -3.376318795644607e-07,  -2.770264894685992e-06,
    3.981274923141603e-06,  1.6681694446690882e-05, -4.976288868029808e-05,  -5.937586780212169e-05,
    0.0005448990707733159,  -0.0007978693739469138, -0.0029933767701593532,  0.020795066797416595,
    -0.06911863870640436,   0.16502036617051113,    -0.31353315667129955,    0.49530561596997386,
    -0.6653825028900567,    0.769193049750063};

// Reads a group from `count` values, of which the last is repeated where they run out.
INLINE void load_group(const double* from, size_t count, Vec<double> (&to)[kGroup]) {
  constexpr size_t size = kGroup * kLanes<double>;
  double padded[size];
  if (count < size) {
    for (size_t i = 0; i < size; ++i) padded[i] = from[lesser(i, count - 1)];
    from = padded;
  }
  UNROLLED for (size_t g = 0; g < kGroup; ++g) to[g] = load<Vec<double>>(from + g * kLanes<double>);
}

inline void line_sums(const Lines& lines, const double* points, double* sums) {
  using V = Vec<double>;
  const size_t n = lines.n;
  for (size_t first = 0; first < n; first += kGroup * kLanes<double>) {
    const size_t count = lesser(n - first, kGroup * kLanes<double>);
    V x[kGroup], passed[kGroup] = {}, tails[kGroup] = {}, density[kGroup] = {}, slope[kGroup] = {};
    load_group(points + first, count, x);
    for (size_t c = 0; c < lines.k; ++c) {
      V weight[kGroup], z[kGroup], scale[kGroup], bell[kGroup], inverse[kGroup], t[kGroup], tail[kGroup] = {};
      load_group(lines.weights + c * n + first, count, weight);
      load_group(lines.means + c * n + first, count, z);
      if (!lines.shared_scales) load_group(lines.scales + c * n + first, count, scale);
      UNROLLED for (size_t g = 0; g < kGroup; ++g) {
        if (lines.shared_scales) scale[g] = splat(lines.scales[c]);
        z[g] = lesser(greater((x[g] - z[g]) * scale[g], splat(-40.0)), splat(40.0));
        const V size = greater(z[g], -z[g]);
        bell[g] = size * size * -0.5;
        inverse[g] = 1 / (size + 5);
        t[g] = (size - 5) * inverse[g];
      }
      exp_in_place(bell, kUnderflow);
      UNROLLED for (const double coefficient : kTail) {
        UNROLLED for (size_t g = 0; g < kGroup; ++g) tail[g] = tail[g] * t[g] + coefficient;
      }
      UNROLLED for (size_t g = 0; g < kGroup; ++g) {
        const V height = weight[g] * bell[g], mass = height * tail[g] * inverse[g];
        passed[g] += z[g] >= 0 ? weight[g] : V{};
        tails[g] += z[g] >= 0 ? mass : -mass;
        density[g] += height * scale[g];
        slope[g] -= height * scale[g] * scale[g] * z[g];
      }
    }
    const V* results[] = {passed, tails, density, slope};
    for (size_t i = 0; i < 4; ++i) __builtin_memcpy(sums + i * n + first, results[i], count * sizeof(double));
  }
}

}  // namespace
}  // namespace gaussmix
