#include "designs.hpp"

#include <stdexcept>

#include "matrices.hpp"

namespace gaussmix::em {
namespace {

// A term with less than this share of its square left, given the earlier ones, says nothing more.
constexpr double kLeastShare = 1e-11;
// Log odds beyond which a row adds no curvature to speak of.
constexpr double kNoChance = 10;

// Solves n normal equations, whose rows hold the matrix and then right-hand sides, in place. The terms that
// say nothing get 0. `squares` is their size before any centring.
void solve(Vector& rows, size_t n, const Vector& squares) {
  const size_t width = rows.size() / n;
  for (size_t i = 0; i < n; ++i) {
    double* own = &rows[i * width];
    const double scale = own[i] > kLeastShare * squares[i] + 1e-290 ? 1 / own[i] : 0;
    for (size_t j = 0; j < width; ++j) own[j] *= scale;
    for (size_t other = 0; other < n; ++other) {
      const double times = other == i ? 0 : rows[other * width + i];
      for (size_t j = i; j < width; ++j) rows[other * width + j] -= times * own[j];
    }
  }
}

// Adds scale × P v, for the precision of one component.
void add_precise(const Shape& shape, const double* precision, double scale, const double* v, double* out) {
  for (size_t i = 0; i < shape.d; ++i) {
    if (shape.diagonal())
      out[i] += scale * precision[i] * v[i];
    else
      for (size_t j = 0; j < shape.d; ++j) out[i] += scale * precision[i * shape.d + j] * v[j];
  }
}

// The most by which any row's log odds of two classes change, under (k, 1 + q) steps from the present logits.
// A row beyond the bulk counts only as far out as both classes still have a chance there.
double widest_change(const Vector& steps, const Array& found, const Vector& counts, const double* reach,
                     const double* bulk, size_t q) {
  const size_t k = counts.size(), n = q + 1;
  const auto now = [&](size_t c, size_t i) { return found.values[(c * n + i) * (n + 2) + n + 1]; };
  Vector least(n, INFINITY), most(n, -INFINITY);
  for (size_t c = 0; c < k; ++c) {
    for (size_t i = 0; counts[c] > 0 && i < n; ++i)
      least[i] = std::min(least[i], now(c, i)), most[i] = std::max(most[i], now(c, i));
  }
  double widest = 0;
  for (size_t a = 0; a < k; ++a) {
    for (size_t b = 0; counts[a] > 0 && b < a; ++b) {
      if (!(counts[b] > 0)) continue;
      double change = std::abs(steps[a * n] - steps[b * n]);
      for (size_t i = 1; i < n; ++i) {
        const double low = std::min(now(a, i), now(b, i)), high = std::max(now(a, i), now(b, i));
        const double far =
            (kNoChance + most[0] - least[0]) / (std::min(most[i] - low, high - least[i]) + 1e-300);
        change += std::abs(steps[a * n + i] - steps[b * n + i]) *
                  std::min(reach[i - 1], std::max(bulk[i - 1], far));
      }
      widest = std::max(widest, change);
    }
  }
  return widest;
}

// Newton's step for each class alone, under the ridge. The curvature is doubled, which bounds the joint one.
Vector newton_steps(const Array& found, const Vector& counts, const double* ridge, size_t q) {
  const size_t n = q + 1, width = q + 3;
  Vector steps(counts.size() * n), rows(n * (n + 1)), squares(n);
  for (size_t c = 0; c < counts.size(); ++c) {
    const double* own = &found.values[c * n * width];
    for (size_t i = 0; i < n; ++i) {
      double gradient = 0;
      for (size_t j = 0; j < n; ++j) {
        const double bend = counts[c] * own[i * width + j], pull = i && j ? ridge[(i - 1) * q + j - 1] : 0;
        const double aim = own[j * width + n], now = own[j * width + n + 1];
        rows[i * (n + 1) + j] = bend + pull, gradient += bend * (aim - now) - pull * now;
      }
      rows[i * (n + 1) + n] = gradient, squares[i] = rows[i * (n + 1) + i];
    }
    solve(rows, n, squares);
    for (size_t i = 0; i < n; ++i) steps[c * n + i] = rows[i * (n + 1) + n];
  }
  return steps;
}

}  // namespace

void to_slopes(const Array* tails, Moments& moments, Array& products) {
  const Shape& shape = moments.shape;
  const size_t k = shape.k, d = shape.d, p = products.shape[1], width = d + p + 2, kept = d + 1 + p;
  const Scratch behind = counts_behind(shape, moments.counts);
  Vector found(k * p * kept), rows(p * (p + d)), squares(p);
  for (size_t c = 0; c < k; ++c) {
    if (!(moments.counts[c] > 0)) continue;
    const double *own = &products.values[c * p * width], u = tails ? tails->values[2 * c] : 1;
    const auto crossed = [&](size_t i, size_t j) {
      return own[i * width + j] - own[i * width + d + p] * moments.means[c * d + j];
    };
    double* to = &found[c * p * kept];
    for (size_t i = 0; i < p; ++i) {
      const double *row = own + i * width, shift = row[d + p] / u;
      for (size_t j = 0; j < p; ++j)
        to[i * kept + d + 1 + j] = rows[i * (p + d) + j] = row[d + j] - shift * own[j * width + d + p];
      for (size_t j = 0; j < d; ++j) rows[i * (p + d) + p + j] = crossed(i, j);
      to[i * kept + d] = row[d + p + 1] + shift;
      // A term that is constant among a component's rows keeps the rounding of its mean.
      squares[i] = row[d + i] + 1e-17 * to[i * kept + d] * to[i * kept + d];
    }
    solve(rows, p, squares);
    double* cov = &moments.covs[shape.of(c) * shape.each()];
    const double share = moments.counts[c] / behind[shape.of(c)];
    for (size_t i = 0; i < p; ++i) {
      const double* slopes = std::copy_n(&rows[i * (p + d) + p], d, to + i * kept) - d;
      for (size_t a = 0; a < d; ++a) {
        cov[shape.at(a)] -= share * slopes[a] * crossed(i, a);
        for (size_t b = 0; !shape.diagonal() && b < a; ++b)
          cov[b * d + a] = cov[a * d + b] -= share * slopes[a] * crossed(i, b);
      }
    }
    for (size_t a = 0; a < d; ++a) cov[shape.at(a)] = std::max(cov[shape.at(a)], 0.0);
  }
  products = {{k, p, kept}, std::move(found)};
}

void fit_slopes(const Moments& moments, const Array& found, Array& slopes) {
  const size_t k = moments.shape.k, d = moments.shape.d, p = found.shape[1];
  slopes = {{k, p, d + 1}, Vector(k * p * (d + 1))};
  for (size_t i = 0; i < k * p; ++i)
    std::copy_n(&found.values[i * (d + 1 + p)], d + 1, &slopes.values[i * (d + 1)]);
}

// Intercepts are kept less the log of each class's share, so that they follow the counts.
void to_logits(const Vector& counts, Array& sums) {
  const size_t n = sums.shape[1], width = n + 2;
  const double all = total(counts);
  Vector rows(n * (n + 1)), squares(n);
  for (size_t c = 0; c < counts.size(); ++c) {
    if (!(counts[c] > 0)) continue;
    double* own = &sums.values[c * n * width];
    for (size_t i = 0; i < n; ++i)
      std::copy_n(own + i * width, n + 1, &rows[i * (n + 1)]), squares[i] = own[i * width + i];
    solve(rows, n, squares);
    own[n + 1] -= std::log(counts[c] / all);
    for (size_t i = 0; i < n; ++i) own[i * width + n] = own[i * width + n + 1] + rows[i * (n + 1) + n];
  }
}

// A partition's moments have no logits, and start with none.
void fit_gate(const double* given, size_t q, const Moments& moments, Estimate& estimate) {
  const size_t k = moments.shape.k, n = q + 1, width = 2 + 2 * q;
  const Array* found = find(moments.extras, kGate);
  if (found && found->shape[1] != n)
    throw std::invalid_argument("The moments' covariates are not the rule's.");
  const Vector& counts = moments.counts;
  Vector logits = found ? newton_steps(*found, counts, given + 3 * q, q) : Vector(k * n), middle(n);
  // So short a step cannot go down (Bach 2010).
  const double widest = found ? widest_change(logits, *found, counts, given + q, given + 2 * q, q) : 0;
  const double length = widest > 0 ? std::log1p(widest) / widest : 1, all = total(counts);
  const auto present = double(std::ranges::count_if(counts, [](double count) { return count > 0; }));
  for (size_t i = 0; found && i < k * n; ++i) {
    logits[i] = found->values[i * (q + 3) + n + 1] + length * logits[i];
    middle[i % n] += counts[i / n] > 0 ? logits[i] / present : 0;
  }
  Array& gate = estimate.extras[std::string(kGate)] = {{k, width}, Vector(k * width)};
  for (size_t c = 0; c < k; ++c) {
    double* own = &gate.values[c * width];
    std::copy_n(given, q, own + 2 + q);
    if (!(counts[c] > 0 && estimate.weights[c] > 0)) continue;
    for (size_t i = 0; i < n; ++i) own[i + 1] = logits[c * n + i] - middle[i];
    own[0] = -std::log(estimate.weights[c]), own[1] += std::log(counts[c] / all);
  }
  charge_gate(given, q, estimate);
}

void charge_gate(const double* given, size_t q, Estimate& estimate) {
  const Array* gate = find(estimate.extras, kGate);
  if (!gate || gate->shape[1] != 2 + 2 * q)
    throw std::invalid_argument("The model's covariates are not the rule's.");
  for (size_t c = 0; c < estimate.shape.k; ++c) {
    const double* slopes = &gate->values[c * (2 + 2 * q) + 2];
    for (size_t i = 0; i < q * q; ++i)
      estimate.penalty -= given[3 * q + i] * slopes[i / q] * slopes[i % q] / 2;
  }
}

// A mean that follows its origin along the regression changes nothing.
void measure_slopes(const Moments& moments, const double* precisions, const double* whole, size_t at,
                    double* out) {
  const Shape& shape = moments.shape;
  const Array& found = *find(moments.extras, kSlopes);
  const size_t k = shape.k, d = shape.d, p = found.shape[1], width = d + 1 + p;
  Vector moved(d);
  for (size_t c = 0; c < k; ++c) {
    const double *own = &found.values[c * p * width], *change = whole + at + c * p * width;
    const double* precision = precisions + shape.of(c) * shape.each();
    double *of_mean = out + k + c * d, *to = out + at + c * p * width;
    for (size_t i = 0; i < p; ++i)
      add_precise(shape, precision, -moments.counts[c] * change[i * width + d], own + i * width, of_mean);
    for (size_t i = 0; i < p; ++i) {
      for (size_t a = 0; a < d; ++a) {
        to[i * width + d] -= own[i * width + a] * of_mean[a], moved[a] = 0;
        for (size_t j = 0; j < p; ++j) moved[a] += own[i * width + d + 1 + j] * change[j * width + a];
      }
      add_precise(shape, precision, moments.counts[c], moved.data(), to + i * width);
    }
  }
}

// The counts then matter only through the intercepts.
void measure_gate(const Moments& moments, const double* whole, size_t at, double* out) {
  const Array& found = *find(moments.extras, kGate);
  const size_t n = found.shape[1], width = n + 2;
  for (size_t c = 0; c < moments.shape.k; ++c, at += n * width) {
    const double *own = &found.values[c * n * width], count = moments.counts[c];
    for (size_t i = 0; i < n; ++i) {
      double& to = out[at + i * width + n] = own[i * width] * whole[c];
      for (size_t j = 0; j < n; ++j) to += count * own[i * width + j] * whole[at + j * width + n];
    }
    out[c] = count > 0 ? out[at + n] / count : 0;
  }
}

}  // namespace gaussmix::em
