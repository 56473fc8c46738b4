#include "expectation.hpp"

#include <stdexcept>

#include "../passes.hpp"
#include "designs.hpp"
#include "matrices.hpp"

namespace gaussmix::em {
namespace {

// Sums about a point lose digits as the square of its distance from the mean, in standard deviations.
constexpr double kFarthestSquared = 64;
// A move of less than this, squared, in the model's standard deviations cancels nothing above the floor.
constexpr double kNearSquared = 1e-6;
// A factor with less than this share of the second moment is rounding, as in a component without rows.
constexpr double kLeastFactorShare = 1e-14;

// From each component's 4 sums, its mean u and 1 / ν after a step of Newton's method. The step climbs the t
// likelihood itself, in log ν. EM's own step takes thousands of passes where ν is large.
void to_tails(const Vector& counts, Array& tails) {
  Vector& values = tails.values;
  for (size_t c = 0; c < counts.size(); ++c) {
    double u = 1, dof = kFirstDof;
    if (const double *sums = &values[4 * c], n = counts[c]; sums[1] > 1e-200) {
      u = sums[0] / n, dof = sums[1] / n;
      const double slope = sums[2] / n * dof, bend = -sums[3] / n * dof * dof - slope;
      // Adding the slope to the curvature keeps a step within a factor of e, and changes nothing at the top.
      dof *= std::exp(slope / (std::max(bend, 0.0) + std::abs(slope) + 1e-300));
    }
    values[2 * c] = u, values[2 * c + 1] = 1 / std::clamp(dof, kLeastDof, kMostDof);
  }
  tails.shape[1] = 2, values.resize(2 * counts.size());
}

// Regresses the columns on the factors z, from the means of z (x − centre, z, 1)ᵀ. The factors are given a
// free mean and covariance, which are folded into the model's (Liu, Rubin and Wu 1998). That is a step of
// subspace iteration, where plain EM would creep. The symmetric root rotates nothing, so it can be
// extrapolated.
void to_loadings(const Algebra& algebra, const Array* tails, Moments& moments, Array& products) {
  const size_t k = moments.shape.k, d = moments.shape.d, q = products.shape[1], width = d + q + 1;
  Vector loadings(k * q * d), spread(q * q), values(q), axes(q * q), crossed(q * d);
  for (size_t c = 0; c < k; ++c) {
    const double *own = &products.values[c * q * width], *shift = &moments.means[c * d];
    const double u = tails ? tails->values[2 * c] : 1;
    double trace = 0;
    for (size_t i = 0; i < q; ++i) {
      const double *row = own + i * width, mean = row[d + q];
      trace += row[d + i];
      for (size_t j = 0; j < q; ++j) spread[i * q + j] = row[d + j] - mean * own[j * width + d + q] / u;
      for (size_t j = 0; j < d; ++j) crossed[i * d + j] = row[j] - mean * shift[j];
    }
    if (!(trace > 0 && std::isfinite(trace))) continue;
    eigen(algebra, spread.data(), q, values.data(), axes.data());
    for (double& value : values) value = value > kLeastFactorShare * trace ? 1 / std::sqrt(value) : 0;
    from_axes(algebra, values.data(), axes.data(), q, spread.data());
    double *found = &loadings[c * q * d], *left = &moments.covs[c * d];
    algebra.multiply(spread.data(), crossed.data(), found, q, q, d);
    for (size_t i = 0; i < q; ++i) {
      for (size_t j = 0; j < d; ++j) left[j] = std::max(left[j] - found[i * d + j] * found[i * d + j], 0.0);
    }
  }
  products = {{k, q, d}, std::move(loadings)};
}

}  // namespace

void add_up(Job& job, const Rows& rows, const Vector& centres, State& state) {
  const Estimate& estimate = state.estimate;
  Moments& sums = state.moments;
  const auto [k, d, form] = sums.shape = estimate.shape;
  sums.counts.assign(k, 0), sums.means.assign(k * d, 0), sums.covs.assign(sums.shape.size(), 0);
  sums.extras.clear(), state.loglik = state.log_certainty = 0;
  Model model{k,
              d,
              form,
              estimate.log_weights.data(),
              estimate.means.data(),
              estimate.factors.data(),
              &centres == &estimate.means ? nullptr : centres.data(),
              nullptr};
  model.error_width = rows.error_width, model.bounded = rows.bounds_width > 0;
  Stats out{sums.counts.data(), sums.means.data(), sums.covs.data(), &state.loglik, &state.log_certainty};
  for (const auto& [name, given] : estimate.extras) {
    const double* values = given.values.data();
    const auto blank = [&, &own = sums.extras[name]](std::vector<size_t> shape, size_t size) {
      return (own = {std::move(shape), Vector(size)}).values.data();
    };
    if (name == kLevels) {
      model.levels = values, model.n_levels = given.values.size() / k;
      out.levels = blank(given.shape, given.values.size());
    } else if (name == kTails) {
      model.dofs = values, out.tails = blank({k, 4}, 4 * k);
    } else if (name == kNoise) {
      model.noise = values, out.noise = blank({1}, 1);
    } else if (const size_t q = rows.n_covariates; name == kGate && q && given.shape[1] == 2 + 2 * q) {
      model.gate = values, model.n_covariates = q, out.gate = blank({k, q + 1, q + 3}, k * (q + 1) * (q + 3));
    } else {
      throw std::invalid_argument("The kernel's pass does not take " + name + ".");
    }
  }
  accumulate(job, rows, {&model, 1}, false, {&out, 1});
}

void judge_sums(State& state) {
  Moments& sums = state.moments;
  const auto& status = state.estimate.status;
  // Where the noise has taken every row, nothing is left to fit.
  if (const Array* noise = find(sums.extras, kNoise); noise && total(sums.counts) < 1e-100 * noise->values[0])
    state.loglik = kFailed;
  state.objective = state.loglik + state.estimate.penalty;
  const auto is_finite = [](double x) { return std::isfinite(x); };
  if (is_finite(state.objective) && std::all_of(sums.covs.begin(), sums.covs.end(), is_finite) &&
      std::count(status.begin(), status.end(), kSingular) == 0)
    return;
  state.objective = kFailed;
  std::ranges::fill(sums.counts, 1), std::ranges::fill(sums.means, 0), std::ranges::fill(sums.covs, 0);
  for (auto& [name, extra] : sums.extras) std::ranges::fill(extra.values, 1);
}

void to_moments(const Algebra& algebra, const Vector& centres, Moments& moments) {
  const Shape& shape = moments.shape;
  const size_t k = shape.k, d = shape.d, each = shape.each();
  const Vector& counts = moments.counts;
  const double all = total(counts) + 1e-200;
  for (auto& [name, extra] : moments.extras) {
    if (name == kTails) {
      to_tails(counts, extra);
      continue;
    }
    const size_t parts = name != kNoise && extra.shape[0] == k ? k : 0;
    const size_t size = extra.values.size() / std::max<size_t>(parts, 1);
    for (size_t c = 0; c < std::max<size_t>(parts, 1); ++c) {
      for (size_t i = 0; i < size; ++i)
        extra.values[c * size + i] /= !parts ? all : counts[c] > 0 ? counts[c] : 1;
    }
  }
  const bool tied = shape.form == Form::tied;
  for (size_t g = 0; g < shape.count(); ++g) {
    const double rows = tied ? all : counts[g];
    for (size_t i = 0; rows > 0 && i < each; ++i) moments.covs[g * each + i] /= rows;
  }
  const Array* tails = find(moments.extras, kTails);
  for (size_t c = 0; c < k; ++c) {
    if (!(counts[c] > 0)) continue;
    // A t's mean divides by Σ r u, and its scale by Σ r.
    const double u = tails ? tails->values[2 * c] : 1;
    double* shift = moments.means.data() + c * d;
    for (size_t j = 0; j < d; ++j) shift[j] /= counts[c] * u;
    add_outer(shape, moments.covs.data() + shape.of(c) * each, tied ? -u * counts[c] / all : -u, shift);
  }
  if (const auto found = moments.extras.find(kSlopes); found != moments.extras.end())
    to_slopes(tails, moments, found->second);
  if (const auto found = moments.extras.find(kGate); found != moments.extras.end())
    to_logits(counts, found->second);
  // An empty component borrows the others' covariance, and so stays well defined.
  if (!tied && std::count(counts.begin(), counts.end(), 0.0)) {
    const Scratch average = pooled(moments.covs, counts, each);
    for (size_t c = 0; c < k; ++c) {
      if (counts[c] == 0) std::copy_n(average.data(), each, moments.covs.data() + c * each);
    }
  }
  if (const auto found = moments.extras.find(kLoadings); found != moments.extras.end())
    to_loadings(algebra, tails, moments, found->second);
  for (size_t i = 0; i < k * d; ++i) moments.means[i] += centres[i];
}

bool has_cancelled(const Vector& centres, const State& state, bool by_labels) {
  const Moments& moments = state.moments;
  const Shape& shape = moments.shape;
  for (size_t c = 0; c < shape.k; ++c) {
    for (size_t j = 0; j < shape.d; ++j) {
      const size_t at = shape.of(c) * shape.each() + shape.at(j);
      const double mean = moments.means[c * shape.d + j], moved = mean - centres[c * shape.d + j];
      const double in_sds = moved * state.estimate.factors[at];
      // A move within the mean's own rounding is as near as the centre can come.
      if (moved * moved > kFarthestSquared * moments.covs[at] && std::abs(moved) > 1e-15 * std::abs(mean) &&
          (by_labels || in_sds * in_sds > kNearSquared))
        return true;
    }
  }
  return false;
}

}  // namespace gaussmix::em
