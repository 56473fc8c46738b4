// L-BFGS on the moments, with EM's own step as its first guess (after Jamshidian and Jennrich 1997).
//
// EM's step, from the moments that an M-step was given to those that the next pass finds, is the objective's
// gradient in the Fisher metric. Successive steps thus show the curvature. Extrapolated moments go through
// the ordinary M-step, so the result is always a member of the family, and every rule is accelerated alike.
#pragma once

#include "records.hpp"

namespace gaussmix::em {

class Accelerator {
 public:
  // Hears of a plain step from the `given` moments.
  void follow(Job& job, const Moments& given, State& found);
  // Whether to take a leap. With an `added` variance, EM does not end at the objective's top.
  bool judge(Job& job, const Moments& leap, const State& before, State& found, bool added);
  // Writes the moments to try next, or returns false for a plain step.
  bool propose(Job& job, const State& state, Moments& leap);

  // Readies it for another run, with the memory that it has.
  void reset();

  // About what a plain step would gain, and what the known curvature says is left. NaN where unknown.
  double slope = NAN, forecast = NAN;
  // Whether the last leaps kept failing, as they do where rounding hides the gains.
  bool is_resting() const { return stalls > 0; }

 private:
  // The moments laid end to end, EM's step from them, and the gradient.
  struct Point {
    Vector place, step, gradient;
  };

  Point here, tried;
  // From one point to the next, newest last, with steps and gradients negated. Each in use has a curvature.
  std::vector<Point> changes;
  Vector curvatures, shares, direction, work;
  size_t failures = 0, stalls = 0, rests = 0;
  bool has_stalled = false;

  bool observe(Job& job, const Moments& given, State& found);
  void remember(Job& job, State& state);
  void aim(const Algebra& algebra);
  void forget();
};

}  // namespace gaussmix::em
