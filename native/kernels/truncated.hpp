// A normal distribution cut to an interval.
//
// The closed forms cancel in a far tail and in a narrow interval. There, quadrature about the highest point
// takes over, which adds only positive terms.
#pragma once

#include "gaps.hpp"
#include "lines.hpp"

namespace gaussmix {
namespace {

// The most by which the closed forms may magnify rounding in the variance, which is their worst result.
constexpr double kMostCancelling = 5e3;
// Where the density has fallen by exp(−kFall), what lies beyond is below rounding.
constexpr double kFall = 38;
// Nodes and weights of the positive halves of Gauss–Legendre rules. The long one integrates a whole fall to
// rounding, and the short one an interval over which the density changes little.
constexpr double kLongRule[2][22] = {
    {0.035289236964135356, 0.10569190170865325, 0.17556801477551678, 0.24456945692820126, 0.3123524665027858,
     0.37857935201470716,  0.4429201745254115,  0.5050543913882023,  0.5646724531854708,  0.6214773459035758,
     0.6751860706661224,   0.725531053660717,   0.7722614792487559,  0.815144539645135,   0.8539665950047104,
     0.8885342382860432,   0.9186752599841758,  0.9442395091181941,  0.9650996504224931,  0.981151833077914,
     0.9923163921385159,   0.9985402006367742},
    {0.07054915778935407,  0.07019768547355822,  0.06949649186157258, 0.06844907026936665,
     0.06706063890629366,  0.06533811487918144,  0.06329007973320386, 0.06092673670156197,
     0.05825985987759549,  0.055302735563728056, 0.05207009609170446, 0.048578046448352036,
     0.04484398408197003,  0.04088651231034622,  0.03672534781380887, 0.03238122281206982,
     0.02787578282128101,  0.02323148190201921,  0.01847148173681475, 0.013619586755579985,
     0.008700481367524843, 0.0037454048031127776}};
constexpr double kShortRule[2][4] = {
    {0.1834346424956498, 0.525532409916329, 0.7966664774136267, 0.9602898564975363},
    {0.362683783378362, 0.31370664587788727, 0.22238103445337448, 0.10122853629037626}};
// Keeps the square of a vanishing width from underflowing.
constexpr double kLeastVariance = 1e-100;
constexpr double kRoot2Pi = 2.5066282746310002;

INLINE Doubles root_of(Doubles x) {
  UNROLLED for (size_t lane = 0; lane < kBand; ++lane) x[lane] = __builtin_sqrt(x[lane]);
  return x;
}

INLINE Doubles size_of(Doubles x) { return greater(x, -x); }

INLINE bool any_lane(IntVec<double> mask) { return nonzero_lanes<double>(mask ? splat(1.0) : Doubles{}); }

// Φ(−z) exp(z² / 2), for z in [0, 40].
INLINE void tails_over_heights(const Doubles (&z)[2], Doubles (&ratios)[2]) {
  Doubles inverse[2], t[2];
  UNROLLED for (size_t i = 0; i < 2; ++i) inverse[i] = 1 / (z[i] + 5), t[i] = 1 - 10 * inverse[i],
                                          ratios[i] = Doubles{};
  UNROLLED for (const double coefficient : kTail) {
    UNROLLED for (size_t i = 0; i < 2; ++i) ratios[i] = ratios[i] * t[i] + coefficient;
  }
  UNROLLED for (size_t i = 0; i < 2; ++i) ratios[i] *= inverse[i];
}

// With z = (x − peak) / sd, the density is in proportion to exp(−slope z − z² / 2).
struct Truncated {
  Doubles peak, sd, slope;
  Doubles area, mean, variance;  // in z

  INLINE Truncated(Doubles centre, Doubles variance_before, double low, double high) {
    peak = lesser(greater(centre, splat(low)), splat(high)), sd = root_of(variance_before);
    const Doubles scale = 1 / sd, from = (low - peak) * scale, to = (high - peak) * scale;
    slope = (peak - centre) * scale;
    const auto unsound = closed_forms(greater(from, splat(-40.0)), lesser(to, splat(40.0)));
    if (!any_lane(unsound)) return;
    if (any_lane(unsound & ((to - from) * (size_of(slope) + 4) > 1.5)))
      integrate(kLongRule, from, to, unsound);
    else
      integrate(kShortRule, from, to, unsound);
  }

 private:
  // Returns the lanes in which they have cancelled.
  INLINE IntVec<double> closed_forms(Doubles from, Doubles to) {
    const Doubles ends[2] = {slope + from, slope + to};
    const Doubles sizes[2] = {size_of(ends[0]), size_of(ends[1])};
    Doubles height[2] = {from * (-0.5 * from - slope), to * (-0.5 * to - slope)}, beyond[2];
    exp_in_place<double>(height, kUnderflow);
    tails_over_heights(sizes, beyond);
    UNROLLED for (size_t i = 0; i < 2; ++i) beyond[i] *= kRoot2Pi * height[i];
    const Doubles whole = slope > 0 ? beyond[0] : slope < 0 ? beyond[1] : splat(kRoot2Pi);
    area = whole - (slope > 0 ? Doubles{} : beyond[0]) - (slope < 0 ? Doubles{} : beyond[1]);
    const Doubles each = 1 / area, centred = (height[0] - height[1]) * each;
    mean = centred - slope;
    variance = 1 + (ends[0] * height[0] - ends[1] * height[1]) * each - centred * centred;
    return ~((area > 0) & (size_of(slope) < 10) &
             ((1 + slope * slope) * whole * each < kMostCancelling * variance));
  }

  template <size_t Pairs>
  void integrate(const double (&rule)[2][Pairs], Doubles from, Doubles to, IntVec<double> wanted) {
    const Doubles reach = 2 * kFall / (size_of(slope) + root_of(slope * slope + 2 * kFall));
    from = greater(from, -reach), to = lesser(to, reach);
    const Doubles middle = (from + to) / 2, half = (to - from) / 2;
    Doubles sums[3] = {};
    for (size_t pair = 0; pair < Pairs; pair += 2) {
      Doubles z[4], height[4];
      UNROLLED for (size_t i = 0; i < 4; ++i) {
        z[i] = middle + half * (i % 2 ? rule[0][pair + i / 2] : -rule[0][pair + i / 2]);
        height[i] = z[i] * (-0.5 * z[i] - slope);
      }
      exp_in_place<double>(height, kUnderflow);
      UNROLLED for (size_t i = 0; i < 4; ++i) {
        const Doubles mass = height[i] * rule[1][pair + i / 2], moment = mass * z[i];
        sums[0] += mass, sums[1] += moment, sums[2] += moment * z[i];
      }
    }
    area = wanted ? sums[0] * half : area, mean = wanted ? sums[1] / sums[0] : mean;
    variance = wanted ? greater(sums[2] / sums[0] - mean * mean, splat(kLeastVariance)) : variance;
  }
};

}  // namespace
}  // namespace gaussmix
