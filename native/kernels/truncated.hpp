// A normal distribution cut to an interval.
//
// The closed forms cancel in a far tail and in a narrow interval. Quadrature about the highest point adds
// only positive terms, and so keeps its digits in both.
#pragma once

#include "gaps.hpp"

namespace gaussmix {
namespace {

// Where the density has fallen by exp(−kFall), what lies beyond is below rounding.
constexpr double kFall = 38;
// The positive half of the 44-point Gauss–Legendre rule, which integrates such a fall to rounding.
constexpr size_t kNodePairs = 22;
constexpr double kNodes[kNodePairs] = {
    0.035289236964135356, 0.10569190170865325, 0.17556801477551678, 0.24456945692820126, 0.3123524665027858,
    0.37857935201470716,  0.4429201745254115,  0.5050543913882023,  0.5646724531854708,  0.6214773459035758,
    0.6751860706661224,   0.725531053660717,   0.7722614792487559,  0.815144539645135,   0.8539665950047104,
    0.8885342382860432,   0.9186752599841758,  0.9442395091181941,  0.9650996504224931,  0.981151833077914,
    0.9923163921385159,   0.9985402006367742};
constexpr double kNodeWeights[kNodePairs] = {
    0.07054915778935407,  0.07019768547355822,  0.06949649186157258, 0.06844907026936665,
    0.06706063890629366,  0.06533811487918144,  0.06329007973320386, 0.06092673670156197,
    0.05825985987759549,  0.055302735563728056, 0.05207009609170446, 0.048578046448352036,
    0.04484398408197003,  0.04088651231034622,  0.03672534781380887, 0.03238122281206982,
    0.02787578282128101,  0.02323148190201921,  0.01847148173681475, 0.013619586755579985,
    0.008700481367524843, 0.0037454048031127776};
// Keeps the square of a vanishing width from underflowing.
constexpr double kLeastVariance = 1e-100;

INLINE Doubles root_of(Doubles x) {
  UNROLLED for (size_t lane = 0; lane < kBand; ++lane) x[lane] = __builtin_sqrt(x[lane]);
  return x;
}

// With z = (x − peak) / sd, the density is in proportion to exp(−slope z − z² / 2).
struct Truncated {
  Doubles peak, sd, slope;
  Doubles area, mean, variance;  // in z

  INLINE Truncated(Doubles centre, Doubles variance_before, double low, double high) {
    peak = lesser(greater(centre, splat(low)), splat(high)), sd = root_of(variance_before);
    slope = (peak - centre) / sd;
    const Doubles reach = 2 * kFall / (greater(slope, -slope) + root_of(slope * slope + 2 * kFall));
    const Doubles from = greater((low - peak) / sd, -reach), to = lesser((high - peak) / sd, reach);
    const Doubles middle = (from + to) / 2, half = (to - from) / 2;
    Doubles sums[3] = {};
    for (size_t pair = 0; pair < kNodePairs; pair += 2) {
      Doubles z[4], height[4];
      UNROLLED for (size_t i = 0; i < 4; ++i) {
        z[i] = middle + half * (i % 2 ? kNodes[pair + i / 2] : -kNodes[pair + i / 2]);
        height[i] = z[i] * (-0.5 * z[i] - slope);
      }
      exp_in_place<double>(height, kUnderflow);
      UNROLLED for (size_t i = 0; i < 4; ++i) {
        const Doubles mass = height[i] * kNodeWeights[pair + i / 2], moment = mass * z[i];
        sums[0] += mass, sums[1] += moment, sums[2] += moment * z[i];
      }
    }
    area = sums[0] * half, mean = sums[1] / sums[0];
    variance = greater(sums[2] / sums[0] - mean * mean, splat(kLeastVariance));
  }
};

}  // namespace
}  // namespace gaussmix
