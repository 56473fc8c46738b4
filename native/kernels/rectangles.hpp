// The probability of a rectangle under two correlated standard normals.
//
// The usual sum of orthants cancels in the tails and in a small rectangle. Here the rectangle is whitened to
// a parallelogram and cut into trapezoids, whose slices are added up, so that every term is positive.
#pragma once

#include "truncated.hpp"

namespace gaussmix {
namespace {
namespace rectangles {

// In standard deviations. Any mass beyond underflows.
constexpr double kFarthest = 40;

template <class T>
INLINE T clamped(T x, T low, T high) {
  return lesser(greater(x, low), high);
}

// The width is kept, since high − low has lost its digits if it is small.
struct Interval {
  double low, high, width;

  double nearest() const { return clamped(0.0, low, high); }
  Interval within(double limit) const {
    const double from = clamped(low, -limit, limit), to = clamped(high, -limit, limit);
    return {from, to, from == low && to == high ? width : to - from};
  }
};

// A standard normal's mass in each lane's interval.
INLINE Doubles mass_between(Doubles low, Doubles high, Doubles width) {
  // A lower tail is mirrored.
  const Doubles near = greater(low, -high), far = greater(high, -low);
  const Doubles ends[2] = {lesser(size_of(near), splat(kFarthest)), lesser(far, splat(kFarthest))};
  Doubles height[2] = {ends[0] * ends[0] * -0.5, ends[1] * ends[1] * -0.5}, beyond[2];
  exp_in_place<double>(height, kUnderflow);
  tails_over_heights(ends, beyond);
  const Doubles inner = beyond[0] * height[0];
  const Doubles mass = (near > 0 ? inner : 1 - inner) - beyond[1] * height[1];
  const IntVec<double> narrow = width * (far + 4) < 1.5;
  if (!any_lane(narrow)) return mass;
  Doubles heights[8], sum = {};
  UNROLLED for (size_t i = 0; i < 8; ++i) {
    const Doubles z = near + width * (0.5 + (i % 2 ? 0.5 : -0.5) * kShortRule[0][i / 2]);
    heights[i] = z * z * -0.5;
  }
  exp_in_place<double>(heights, kUnderflow);
  UNROLLED for (size_t i = 0; i < 8; ++i) sum += heights[i] * kShortRule[1][i / 2];
  return narrow ? sum * width * (0.5 / kRoot2Pi) : mass;
}

// Two independent standard normals between two straight edges. `across` is the slice at along.nearest(), and
// steps t are taken from there.
struct Trapezoid {
  Interval along, across;
  double low_slope, high_slope;

  double mass() const {
    if (!(along.width > 0)) return 0;
    const double at = along.nearest();
    const double start = at < 0 ? -along.width : along.low - at,
                 stop = at > 0 ? along.width : along.high - at;
    // The densest point lies on the axis or on an edge. From there the density falls at least as a normal's.
    const double feet[] = {-at, -(at + low_slope * across.low) / (1 + low_slope * low_slope),
                           -(at + high_slope * across.high) / (1 + high_slope * high_slope)};
    double peak = 0, fall = 0, least = kFarthest * kFarthest;
    for (const double foot : feet) {
      const double t = clamped(foot, start, stop), u = at + t;
      const double v = clamped(0.0, across.low + low_slope * t, across.high + high_slope * t);
      if (u * u + v * v >= least) continue;
      least = u * u + v * v, peak = t, fall = u + v * (v > 0 ? low_slope : high_slope);
    }
    if (least == kFarthest * kFarthest) return 0;
    const double reach = 2 * kFall / (greater(fall, -fall) + __builtin_sqrt(fall * fall + 2 * kFall));
    return slices(greater(start, peak - reach), peak) + slices(peak, lesser(stop, peak + reach));
  }

 private:
  double slices(double start, double stop) const {
    if (!(start < stop)) return 0;
    constexpr size_t pairs = sizeof kLongRule[0] / sizeof(double);
    const double at = along.nearest(), middle = (start + stop) / 2, half = (stop - start) / 2;
    Doubles sum = {};
    UNROLLED for (size_t first = 0; first < pairs; first += kBand) {
      Doubles nodes = {}, weights = {};
      UNROLLED for (size_t lane = 0; lane < kBand; ++lane) {
        if (first + lane < pairs)
          nodes[lane] = kLongRule[0][first + lane], weights[lane] = kLongRule[1][first + lane];
      }
      sum += weights * (slice(at, middle - half * nodes) + slice(at, middle + half * nodes));
    }
    return sum_lanes<double>(sum) * half / kRoot2Pi;
  }

  __attribute__((noinline)) Doubles slice(double at, Doubles t) const {
    Doubles height[] = {(at + t) * (at + t) * -0.5};
    exp_in_place<double>(height, kUnderflow);
    return height[0] * mass_between(across.low + low_slope * t, across.high + high_slope * t,
                                    across.width + (high_slope - low_slope) * t);
  }
};

// With y = r x + s z, it slices along whichever of x and z the edges slope gently.
inline double mass(Interval x, Interval y, double r) {
  if (r < 0) return mass(x, {-y.high, -y.low, y.width}, -r);
  if (x.width > y.width) return mass(y, x, r);
  // Open sides are closed so far apart that the corners they make have no mass.
  x = x.within(kFarthest), y = y.within(3 * kFarthest), r = lesser(r, 1 - 0x1p-53);
  const double s = __builtin_sqrt((1 - r) * (1 + r));
  // (y − r x) / s, in a form that does not cancel as r nears 1.
  const auto z = [&](double at_x, double at_y) { return (at_y - at_x + (1 - r) * at_x) / s; };
  if (r * lesser(x.width, 1.0) <= s)
    return Trapezoid{x, {z(x.nearest(), y.low), z(x.nearest(), y.high), y.width / s}, -r / s, -r / s}.mass();

  // A wedge opens at one corner, a band follows, and a wedge closes at the opposite corner.
  const double slope = s / r, lows = z(x.low, y.low), highs = z(x.high, y.high),
               band = lows < highs ? 0 : -slope;
  const double corners[] = {z(x.high, y.low), lesser(lows, highs), greater(lows, highs), z(x.low, y.high)};
  const double low_slopes[] = {-slope, band, 0}, high_slopes[] = {0, band, -slope};
  double sum = 0;
  for (size_t i = 0; i < 3; ++i) {
    const Interval along{corners[i], corners[i + 1], corners[i + 1] - corners[i]};
    const double at = along.nearest(), wedge = slope * lesser(at - corners[0], corners[3] - at);
    const Interval across{at < lows ? (y.low - s * at) / r : x.low,
                          at > highs ? (y.high - s * at) / r : x.high,
                          lesser(wedge, lesser(x.width, y.width / r))};
    sum += Trapezoid{along, across, low_slopes[i], high_slopes[i]}.mass();
  }
  return sum;
}

inline void masses(size_t n, const double* sides, const double* correlations, double* out) {
  for (size_t i = 0; i < n; ++i, sides += 6)
    out[i] = mass({sides[0], sides[1], sides[2]}, {sides[3], sides[4], sides[5]}, correlations[i]);
}

}  // namespace rectangles
}  // namespace
}  // namespace gaussmix
