#include "acceleration.hpp"

#include "designs.hpp"
#include "matrices.hpp"

namespace gaussmix::em {
namespace {

// Beyond a dozen remembered steps little is gained. Large models keep fewer, in about so many values.
constexpr size_t kMostChanges = 12, kFewestChanges = 2, kRememberedValues = 1 << 23;
// Powell's damping: a step may show no less than this share of the curvature that was expected along it.
// Where the objective is flat or convex, steps then grow fivefold.
constexpr double kLeastCurvature = 0.2;
// So many leaps in a row may fail. Plain steps follow, twice as many each time, up to a limit.
constexpr size_t kMostFailures = 2, kMostDoublings = 4;
// A leap leaves a component this share of its count and of its variance in every direction. Less would be a
// collapse, which cannot be undone. Its part of the leap is halved so often, and then left out.
constexpr double kLeastShare = 0.5;
constexpr int kHalvings = 10;
// Probabilities and odds may head for 0. They keep this share, and below this size weigh no more in the
// metric.
constexpr double kLeastKept = 1.0 / 16, kSmallExtra = 1e-3;
// A change of this share in the objective may be rounding. The length of EM's step then judges a leap.
constexpr double kRounding = 1e-14;

bool is_positive(std::string_view name) { return name == kLevels || name == kNoise || name == kTails; }

void lay_out(const Moments& moments, Vector& flat) {
  flat.clear();
  for (const Vector* part : {&moments.counts, &moments.means, &moments.covs})
    flat.insert(flat.end(), part->begin(), part->end());
  for (const auto& [name, extra] : moments.extras)
    flat.insert(flat.end(), extra.values.begin(), extra.values.end());
}

// The Fisher information of the complete data, times a change in the moments.
void apply_metric(Job& job, State& state, const double* change, double* out) {
  const Algebra& algebra = job.kernels.algebra;
  const Shape& shape = state.moments.shape;
  const size_t k = shape.k, d = shape.d, each = shape.each();
  const Vector& counts = state.moments.counts;
  const double *precision = precisions(job, state.estimate).data(), all = total(counts);
  const double* const whole = change;
  double* const first = out;
  for (size_t c = 0; c < k; ++c) out[c] = change[c] / std::max(counts[c], 1e-9 * all);
  change += k, out += k;
  for (size_t c = 0; c < k; ++c, change += d, out += d) {
    const double* own = precision + shape.of(c) * each;
    for (size_t j = 0; j < d; ++j)
      out[j] = counts[c] * (shape.diagonal() ? own[j] * change[j] : algebra.dot(own + j * d, change, d));
  }
  for_each(job, shape.count(), shape.diagonal() ? 0 : 2.0 * double(each * d), [&](size_t g) {
    const double half = (shape.form == Form::tied ? all : counts[g]) / 2;
    const double *own = precision + g * each, *from = change + g * each;
    double* to = out + g * each;
    if (shape.diagonal() || half == 0) {
      for (size_t i = 0; i < each; ++i) to[i] = half * (own[i] * from[i]) * own[i];
      return;
    }
    Scratch between(each);
    algebra.multiply(from, own, between.data(), d, d, d);
    for (size_t i = 0; i < each; ++i) between[i] *= half;
    algebra.multiply(own, between.data(), to, d, d, d);
  });
  change += shape.size(), out += shape.size();
  for (const auto& [name, extra] : state.moments.extras) {
    const size_t parts = name != kNoise && extra.shape[0] == k ? k : 1, size = extra.values.size() / parts;
    const size_t at = size_t(out - first);
    const bool positive = is_positive(name), loadings = name == kLoadings;
    for (size_t c = 0; c < parts; ++c) {
      for (size_t i = 0; i < size; ++i) {
        const double unit = positive   ? 1 / std::max(extra.values[c * size + i], kSmallExtra)
                            : loadings ? precision[c * d + i % d]
                                       : 0;
        *out++ = (parts == k ? counts[c] : all) * unit * *change++;
      }
    }
    if (name == kSlopes) measure_slopes(state.moments, precision, whole, at, first);
    if (name == kGate) measure_gate(state.moments, whole, at, first);
  }
}

// The share of a change, up to `reach`, that collapses no direction of a covariance.
double safe_reach(Job& job, const Shape& shape, const double* cov, const double* change, double reach) {
  const size_t d = shape.d, each = shape.each();
  Scratch left(shape.diagonal() ? 0 : each), factor(left.size()), row(d);
  for (int halving = 0; reach > 0 && halving < kHalvings; ++halving, reach /= 2) {
    bool safe = true;
    for (size_t i = 0; i < each; ++i) {
      const double value = (1 - kLeastShare) * cov[i] + reach * change[i];
      if (shape.diagonal())
        safe &= value > 0;
      else
        left[i] = value;
    }
    if (shape.diagonal() ? safe : !job.kernels.factorize(left.data(), d, nullptr, factor.data(), row.data()))
      return reach;
  }
  return 0;
}

}  // namespace

// Fills in the point that was tried, if it can be.
bool Accelerator::observe(Job& job, const Moments& given, State& found) {
  lay_out(given, tried.place), lay_out(found.moments, tried.step);
  const size_t n = tried.place.size();
  // A start from another family lies off the path that the rule's steps follow.
  if (found.objective == kFailed || given.shape != found.moments.shape || n != tried.step.size())
    return false;
  job.kernels.algebra.add(tried.step.data(), -1, tried.place.data(), n);
  tried.gradient.resize(n);
  apply_metric(job, found, tried.step.data(), tried.gradient.data());
  // A leap that fails shows the curvature as well as any.
  if (here.place.size() == n) remember(job, found);
  return true;
}

void Accelerator::follow(Job& job, const Moments& given, State& found) {
  if (observe(job, given, found))
    std::swap(here, tried);
  else
    here.place.clear(), forget();
  failures = 0;
  aim(job.kernels.algebra);
}

bool Accelerator::judge(Job& job, const Moments& leap, const State& before, State& found, bool added) {
  const Algebra& algebra = job.kernels.algebra;
  const auto &was = before.estimate.status, &is = found.estimate.status;
  const bool floored = !std::equal(was.begin(), was.end(), is.begin(), is.end(), std::greater_equal<>());
  const auto is_nearer = [&] {
    return algebra.dot(tried.gradient.data(), tried.step.data(), tried.step.size()) < slope;
  };
  const double gain = found.objective - before.objective;
  const bool is_unclear =
      std::abs(gain) <= kRounding * std::abs(before.objective) || (gain < 0 && added && has_stalled);
  const bool taken = observe(job, leap, found) && !floored && (is_unclear ? is_nearer() : gain > 0);
  if (taken) {
    std::swap(here, tried), failures = stalls = 0;
  } else if (floored) {
    rests = 1;  // A covariance may reach the floor only by a plain step.
  } else if (++failures == kMostFailures) {
    forget(), has_stalled = true, rests = size_t(1) << std::min(stalls++, kMostDoublings);
  }
  aim(algebra);
  return taken;
}

void Accelerator::forget() { curvatures.clear(); }

void Accelerator::reset() {
  here.place.clear(), forget();
  slope = forecast = NAN, failures = stalls = rests = 0, has_stalled = false;
}

void Accelerator::remember(Job& job, State& state) {
  const Algebra& algebra = job.kernels.algebra;
  const size_t n = here.place.size();
  if (curvatures.size() == std::clamp(kRememberedValues / (3 * n), kFewestChanges, kMostChanges)) {
    std::rotate(changes.begin(), changes.begin() + 1, changes.end());
    curvatures.erase(curvatures.begin());
  }
  if (changes.size() == curvatures.size()) changes.emplace_back();
  Point& change = changes[curvatures.size()];
  change.place = tried.place, change.step = here.step, change.gradient.resize(n);
  // Both gradients are taken in one metric, or a variance that merely shrinks would look like a convex slope.
  apply_metric(job, state, here.step.data(), change.gradient.data());
  algebra.add(change.place.data(), -1, here.place.data(), n);
  const double rise = algebra.dot(change.gradient.data(), change.place.data(), n);
  const double found = rise - algebra.dot(tried.gradient.data(), change.place.data(), n);
  // The move was this share of the way to the expected top.
  const double share = rise / (2 * forecast), expected = share * rise;
  const double kept =
      found < kLeastCurvature * expected ? (1 - kLeastCurvature) * expected / (expected - found) : 1;
  const double curvature = kept * found + (1 - kept) * expected, own = kept + (1 - kept) * share;
  if (!(curvature > 0 && std::isfinite(curvature))) return;
  for (size_t i = 0; i < n; ++i) {
    change.step[i] = own * change.step[i] - kept * tried.step[i];
    change.gradient[i] = own * change.gradient[i] - kept * tried.gradient[i];
  }
  curvatures.push_back(curvature);
}

// Nocedal's two loops, in which the first guess turns a gradient into its step of EM.
void Accelerator::aim(const Algebra& algebra) {
  const size_t n = here.place.size();
  slope = forecast = NAN;
  if (n == 0) return;
  work = here.gradient, direction = here.step, shares.resize(curvatures.size());
  for (size_t i = curvatures.size(); i-- > 0;) {
    shares[i] = algebra.dot(changes[i].place.data(), work.data(), n) / curvatures[i];
    algebra.add(work.data(), -shares[i], changes[i].gradient.data(), n);
    algebra.add(direction.data(), -shares[i], changes[i].step.data(), n);
  }
  for (size_t i = 0; i < curvatures.size(); ++i) {
    const double back = algebra.dot(changes[i].gradient.data(), direction.data(), n) / curvatures[i];
    algebra.add(direction.data(), shares[i] - back, changes[i].place.data(), n);
  }
  slope = algebra.dot(here.gradient.data(), here.step.data(), n);
  forecast = algebra.dot(here.gradient.data(), direction.data(), n) / 2;
  if (!(forecast > 0 && std::isfinite(forecast))) forget(), forecast = slope / 2;
}

bool Accelerator::propose(Job& job, const State& state, Moments& leap) {
  if (rests > 0 || curvatures.empty()) {
    rests -= rests > 0, forecast = slope / 2;
    return false;
  }
  // How far the leap goes beyond the plain step.
  for (size_t i = 0; i < work.size(); ++i) work[i] = direction[i] - here.step[i];
  leap = state.moments;
  const Shape& shape = leap.shape;
  const size_t k = shape.k, d = shape.d, each = shape.each();
  const double *means = work.data() + k, *covs = means + k * d, *extras = covs + shape.size();
  Scratch reach(k);
  for (size_t c = 0; c < k; ++c) {
    const double spare = (1 - kLeastShare) * leap.counts[c];
    reach[c] = spare == 0 ? 0 : work[c] < -spare ? -spare / work[c] : 1;
  }
  for_each(job, shape.count(), shape.diagonal() ? 0 : double(each * d), [&](size_t g) {
    const bool tied = shape.form == Form::tied;
    // About the covariance that the plain step would give.
    Scratch plain(Values(state.estimate.covs).subspan(g * each, each));
    job.kernels.algebra.add(plain.data(), 1, here.step.data() + k + k * d + g * each, each);
    const double safe = safe_reach(job, shape, plain.data(), covs + g * each, tied ? 1 : reach[g]);
    job.kernels.algebra.add(leap.covs.data() + g * each, safe, covs + g * each, each);
    for (size_t c = g; c < (tied ? k : g + 1); ++c) reach[c] = std::min(reach[c], safe);
  });
  for (size_t c = 0; c < k; ++c) {
    leap.counts[c] += reach[c] * work[c];
    for (size_t j = 0; j < d; ++j) leap.means[c * d + j] += reach[c] * means[c * d + j];
  }
  for (auto& [name, extra] : leap.extras) {
    const size_t parts = name != kNoise && extra.shape[0] == k ? k : 1, size = extra.values.size() / parts;
    const bool positive = is_positive(name);
    for (size_t i = 0; i < extra.values.size(); ++i) {
      const double plain = extra.values[i], further = plain + (parts == k ? reach[i / size] : 1) * *extras++;
      extra.values[i] = positive ? std::max(further, kLeastKept * plain) : further;
    }
  }
  return true;
}

}  // namespace gaussmix::em
