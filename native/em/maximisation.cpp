#include "maximisation.hpp"

#include <stdexcept>

#include "../passes.hpp"
#include "designs.hpp"
#include "matrices.hpp"

namespace gaussmix::em {
namespace {

// A start gives the noise a tenth of the weight. It never gets none, from which it could not come back.
constexpr double kFirstOdds = 1.0 / 9, kLeastOdds = 1e-15;
// A start's probabilities of 0 count as e to this power, which keeps its objective finite.
constexpr double kLeastLog = -690;

// The likeliest weights above a floor: those under it are raised, and the rest shrink in proportion.
void raise_to(Vector& weights, double least) {
  while (std::any_of(weights.begin(), weights.end(), [&](double w) { return 0 < w && w < least; })) {
    double left = 1, free = 0;
    for (const double w : weights) {
      if (w > least)
        free += w;
      else if (w > 0)
        left -= least;
    }
    for (double& w : weights) w = 0 < w && w <= least ? least : w * left / free;
  }
}

// One model's view of a pull.
class Pulling {
 public:
  Pulling(const Pull& of, size_t place, const Vector& present, size_t columns)
      : pull(of), model(place), counts(present), d(columns), dense(of.dense_target) {
    if (!pull.divided) return;
    const auto k = std::count_if(counts.begin(), counts.end(), [](double n) { return n > 0; });
    scale = std::pow(double(k), -2 / double(d));
  }

  bool reaches(size_t c) const { return pull.revives || counts[c] > 0; }

  // Averages the covariances, which stand on `rows`, with the pull's.
  void apply(Job& job, const double* floor, Estimate& estimate, Scratch& rows) {
    const Shape& shape = estimate.shape;
    const size_t each = shape.each();
    if (pull.rows && !pull.target) follow(job, floor, estimate, rows);
    for (size_t g = 0; pull.blur && g < shape.count(); ++g) {
      for (size_t j = 0; j < d; ++j) estimate.covs[g * each + shape.at(j)] += pull.blur.at(model)[j];
    }
    if (!pull.rows) return;
    const Scratch before = counts_behind(shape, rows);
    for (size_t c = 0; c < shape.k; ++c) rows[c] += reaches(c) ? pull.rows.value(model, c) : 0;
    const Scratch after = counts_behind(shape, rows);
    for (size_t g = 0; g < shape.count(); ++g) {
      const double kept = after[g] > 0 ? before[g] / after[g] : 1;
      for (size_t i = 0; i < each; ++i) estimate.covs[g * each + i] *= kept;
    }
    for (size_t c = 0; c < shape.k; ++c) {
      const double all = after[shape.of(c)], *own = target(c);
      if (!reaches(c) || all == 0) continue;
      const double share = scale * pull.rows.value(model, c) / all;
      double* cov = estimate.covs.data() + shape.of(c) * each;
      if (dense != shape.diagonal())
        job.kernels.algebra.add(cov, share, own, each);
      else
        for (size_t j = 0; j < d; ++j) cov[shape.at(j)] += share * own[dense ? j * (d + 1) : j];
      if (pull.mean_rows)
        add_outer(shape, cov, pull.mean_rows.value(model, c) / all, apart(estimate, c).data());
    }
  }

  // Adds the pull's terms to the objective.
  void charge(Job& job, Estimate& estimate) const {
    const Algebra& algebra = job.kernels.algebra;
    const Shape& shape = estimate.shape;
    for (size_t c = 0; c < shape.k; ++c) {
      if (!reaches(c)) continue;
      const size_t at = shape.of(c) * shape.each();
      const double* factor = estimate.factors.data() + at;
      if (estimate.weights[c] > 0 && pull.weight_rows)
        estimate.penalty += pull.weight_rows.value(model, c) * std::log(estimate.weights[c]);
      // On average, the blur takes this much from a row's log density.
      for (size_t j = 0; pull.blur && j < d; ++j) {
        const double* row = factor + shape.at(j);
        const double precision = shape.diagonal() ? *row * *row : algebra.dot(row, row, d - j);
        estimate.log_weights[c] -= precision * pull.blur.at(model)[j] / 2;
      }
      if (!pull.rows || (!pull.target && !following)) continue;
      const double *precision = precisions(job, estimate).data() + at, *own = target(c);
      double trace = 0;
      if (dense != shape.diagonal())
        trace = algebra.dot(precision, own, shape.each());
      else
        for (size_t j = 0; j < d; ++j) trace += precision[shape.at(j)] * own[dense ? j * (d + 1) : j];
      const double gain =
          log_root_det(algebra, shape, factor) - scale * trace / 2 + pull.offset.value(model, c) + offset;
      estimate.penalty += pull.rows.value(model, c) * gain;
      if (!pull.mean_rows) continue;
      const Scratch off = apart(estimate, c);
      for (size_t j = 0; j < d; ++j) {
        const double slope =
            shape.diagonal() ? precision[j] * off[j] : algebra.dot(precision + j * d, off.data(), d);
        estimate.penalty -= pull.mean_rows.value(model, c) * slope * off[j] / 2;
      }
    }
  }

 private:
  const Pull& pull;
  const size_t model;
  const Vector& counts;
  const size_t d;
  bool dense;
  double scale = 1, offset = 0;
  std::optional<Scratch> following;

  const double* target(size_t c) const { return pull.target ? pull.target.at(model, c) : following->data(); }

  Scratch apart(const Estimate& estimate, size_t c) const {
    Scratch off(d);
    for (size_t j = 0; j < d; ++j) off[j] = estimate.means[c * d + j] - pull.mean.at(model, c)[j];
    return off;
  }

  // Without a target of its own, the pull is towards the pooled covariance.
  void follow(Job& job, const double* floor, const Estimate& estimate, Values rows) {
    const Shape& shape = estimate.shape;
    const Scratch within = pooled(estimate.covs, rows, shape.each());
    Scratch& own = following.emplace(within);
    dense = !shape.diagonal();
    for (size_t i = 0; i < within.size(); ++i) own[i] *= 1 - pull.decorrelation.value(model);
    for (size_t j = 0; j < d; ++j)
      own[shape.at(j)] = within[shape.at(j)] + (pull.blur ? pull.blur.at(model)[j] : 0);
    offset = double(d) / 2 -
             log_root_det(job.kernels.algebra, shape, factor_of(job, shape, own.data(), floor).data());
  }
};

void fit_weights(const Rule& rule, size_t model, const Vector& counts, Vector& weights) {
  if (rule.fixed_weights) {
    weights.resize(counts.size());
    for (size_t c = 0; c < counts.size(); ++c) weights[c] = rule.fixed_weights.value(model, c);
    return;
  }
  weights = counts;
  for (const Pull& pull : rule.pulls) {
    for (size_t c = 0; c < counts.size(); ++c)
      weights[c] += pull.revives || counts[c] > 0 ? pull.weight_rows.value(model, c) : 0;
  }
  const double all = total(weights);
  for (double& weight : weights) weight /= all;
  if (rule.least_weight > 0) raise_to(weights, rule.least_weight);
}

// Where a mean is not the rows' own, the covariance is taken about it.
void fit_means(const Rule& rule, size_t model, const Moments& moments, Estimate& estimate) {
  estimate.means = moments.means;
  const auto moves = [](const Pull& pull) { return bool(pull.mean_rows); };
  if (!rule.fixed_means && std::none_of(rule.pulls.begin(), rule.pulls.end(), moves)) return;
  const Shape& shape = estimate.shape;
  const size_t d = shape.d;
  const Array* tails = find(moments.extras, kTails);
  const Scratch behind = counts_behind(shape, moments.counts);
  Scratch moved(d);
  for (size_t c = 0; c < shape.k; ++c) {
    // A t's rows count by their u.
    const double own = moments.counts[c] * (tails ? tails->values[2 * c] : 1);
    double *mean = estimate.means.data() + c * d, rows = own;
    for (const Pull& pull : rule.pulls) {
      const double added = pull.revives || own > 0 ? pull.mean_rows.value(model, c) : 0;
      rows += added;
      for (size_t j = 0; added > 0 && j < d; ++j)
        mean[j] += added / rows * (pull.mean.at(model, c)[j] - mean[j]);
    }
    if (rule.fixed_means) std::copy_n(rule.fixed_means.at(model, c), d, mean);
    for (size_t j = 0; j < d; ++j) moved[j] = mean[j] - moments.means[c * d + j];
    const size_t g = shape.of(c);
    if (own > 0) add_outer(shape, estimate.covs.data() + g * shape.each(), own / behind[g], moved.data());
  }
}

double next_dof(const Rule& rule, const Array* tails, size_t c) {
  return *rule.dof > 0 ? *rule.dof
         : tails       ? std::clamp(1 / tails->values[2 * c + 1], kLeastDof, kMostDof)
                       : kFirstDof;
}

// Divides a t's scales by the mean u (Liu, Rubin and Wu 1998), which saves many steps in many columns. That
// mean is 1 at a maximum of the plain likelihood, and so moves none. Under a penalty it would.
void expand(const Rule& rule, const Moments& moments, Estimate& estimate) {
  const Array* tails = find(moments.extras, kTails);
  if (!tails || !rule.dof || !rule.pulls.empty() || rule.added > 0 || find(moments.extras, kLoadings)) return;
  // Components of equal volume share one mean, in which each row counts by its degrees of freedom.
  const Shape& shape = estimate.shape;
  double sum = 0, all = 0;
  for (size_t c = 0; c < shape.k; ++c) {
    const double weight = moments.counts[c] * next_dof(rule, tails, c);
    sum += weight * tails->values[2 * c], all += weight;
  }
  for (size_t g = 0; g < shape.count(); ++g) {
    const double mean = rule.family->volume == 'V' ? tails->values[2 * g] : sum / all;
    for (size_t i = 0; i < shape.each(); ++i) estimate.covs[g * shape.each() + i] /= mean;
  }
}

void under_plain_likelihood(Estimate& estimate) {
  estimate.log_weights = estimate.weights, estimate.penalty = 0;
  for (double& weight : estimate.log_weights) weight = std::log(weight);
}

// The smoothing is a Dirichlet prior, whose log joins the objective.
void charge_levels(const Rule& rule, size_t model, Estimate& estimate) {
  const Array* logs = find(estimate.extras, kLevels);
  if (!logs || logs->values.size() != estimate.shape.k * rule.n_levels)
    throw std::invalid_argument("The model's levels are not the rule's.");
  const double smoothing = rule.smoothing.value(model), *shares = rule.shares.at(model);
  for (size_t l = 0; smoothing > 0 && l < rule.n_levels; ++l) {
    const double own = std::log(shares[l]);
    for (size_t c = 0; c < estimate.shape.k; ++c)
      estimate.penalty +=
          smoothing * shares[l] * (std::max(logs->values[c * rule.n_levels + l], kLeastLog) - own);
  }
}

void fit_levels(const Rule& rule, size_t model, const Moments& moments, Estimate& estimate) {
  const Array* seen = find(moments.extras, kLevels);
  if (!seen || seen->values.size() != moments.shape.k * rule.n_levels)
    throw std::invalid_argument("The moments' levels are not the rule's.");
  double* table = (estimate.extras[std::string(kLevels)] = *seen).values.data();
  for (const double count : moments.counts) {
    const double* shares = rule.shares.at(model);
    for (const size_t size : rule.level_counts) {
      double all = 0;
      for (size_t l = 0; l < size; ++l)
        all += table[l] = table[l] * count + rule.smoothing.value(model) * shares[l];
      // Without smoothing, a component may have seen only gaps in a column.
      for (size_t l = 0; l < size; ++l) table[l] = std::log(all > 0 ? table[l] / all : shares[l]);
      table += size, shares += size;
    }
  }
  charge_levels(rule, model, estimate);
}

}  // namespace

void fit_gaussians(Job& job, const Rule& rule, size_t model, const Moments& moments, const Array& memory,
                   Estimate& estimate) {
  Shape& shape = estimate.shape;
  Vector& covs = estimate.covs;
  shape = moments.shape, covs = moments.covs, estimate.memory = memory;
  estimate.precisions.clear(), estimate.extras.clear();
  const size_t d = shape.d;
  const double* floor = rule.floor.at(model);
  if (rule.form == Form::diagonal) keep_diagonals(shape, covs);
  fit_weights(rule, model, moments.counts, estimate.weights);
  fit_means(rule, model, moments, estimate);
  expand(rule, moments, estimate);
  Scratch rows(moments.counts);
  std::vector<Pulling> pulls;
  for (const Pull& pull : rule.pulls)
    pulls.emplace_back(pull, model, moments.counts, d).apply(job, floor, estimate, rows);
  if (rule.fixed_covs) {
    shape.form = rule.form;
    covs.assign(rule.fixed_covs.at(model), rule.fixed_covs.at(model) + shape.size());
  } else {
    const bool adds_floor = floor && rule.added == 0 && !rule.family->is_linear();
    for (size_t g = 0; (rule.added > 0 || adds_floor) && g < shape.count(); ++g) {
      for (size_t j = 0; j < d; ++j)
        covs[g * shape.each() + shape.at(j)] += adds_floor ? floor[j] : rule.added;
    }
    project(job, *rule.family, rows, shape, covs, estimate.memory);
  }
  estimate.factors.resize(covs.size()), estimate.status.assign(shape.count(), 0);
  if (d)
    factorize(job, covs.data(), shape.count(), d, shape.diagonal(), floor, estimate.factors.data(),
              estimate.status.data());
  under_plain_likelihood(estimate);
  for (const Pulling& pull : pulls) pull.charge(job, estimate);
}

// A partition's moments have neither tails nor noise, and give a start.
void fit_extras(const Rule& rule, size_t model, const Moments& moments, Estimate& estimate) {
  if (const size_t k = moments.shape.k; rule.dof) {
    Array& dofs = estimate.extras[std::string(kTails)] = {{k}, Vector(k)};
    for (size_t c = 0; c < k; ++c) dofs.values[c] = next_dof(rule, find(moments.extras, kTails), c);
  }
  if (const double* given = rule.noise.at(model)) {
    const Array* odds = find(moments.extras, kNoise);
    Array& noise =
        estimate.extras[std::string(kNoise)] = {{1, rule.noise_size}, Vector(given, given + rule.noise_size)};
    noise.values[0] = std::log(odds ? std::max(odds->values[0], kLeastOdds) : kFirstOdds);
  }
  if (rule.shares) fit_levels(rule, model, moments, estimate);
  if (const Array* found = find(moments.extras, kSlopes))
    fit_slopes(moments, *found, estimate.extras[std::string(kSlopes)]);
  if (rule.gate) fit_gate(rule.gate.at(model), rule.n_covariates, moments, estimate);
}

void adopt(Job& job, const Rule& rule, size_t model, Estimate& estimate) {
  if (rule.family) under_plain_likelihood(estimate);
  for (const Pull& pull : rule.pulls)
    Pulling(pull, model, estimate.weights, estimate.shape.d).charge(job, estimate);
  if (rule.shares) charge_levels(rule, model, estimate);
  if (rule.gate) charge_gate(rule.gate.at(model), rule.n_covariates, estimate);
}

}  // namespace gaussmix::em
