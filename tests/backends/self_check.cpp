// The kernels against plain loops, without Python, so that they can be checked under an emulator.
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "dispatch.hpp"
#include "kmeans.hpp"
#include "passes.hpp"

using namespace gaussmix;
using Numbers = std::vector<double>;

struct Case {
  size_t n, d, k;
  Form form;
  bool single, gaps;
  size_t categories;  // columns of kLevels levels each
};

constexpr size_t kLevels = 3;

struct Sums {
  Numbers counts, first, scatter, levels;
  double loglik = 0, log_certainty = 0;
  explicit Sums(const Case& c)
      : counts(c.k), first(c.k * c.d), scatter(c.k * c.d * c.d), levels(c.k * c.categories * kLevels) {}
};

size_t place(const Case& c, size_t component, size_t i, size_t j) {
  if (c.form == Form::diagonal) return component * c.d + i;
  return ((c.form == Form::tied ? 0 : component) * c.d + i) * c.d + j;
}

// Gaps come last in a row, where an upper-triangular U gives their conditional law by substitution.
// Fills in the deviations and the root of the gaps' covariance, and returns the observed cells' log density.
double complete(const Case& c, const Model& model, size_t component, const double* row, Numbers& deviations,
                Numbers& root) {
  auto u = [&](size_t i, size_t j) {
    return c.form == Form::diagonal && i != j ? 0 : model.factors[place(c, component, i, j)];
  };
  double score = model.log_weights[component];
  root.assign(c.d * c.d, 0);
  for (size_t j = 0; j < c.d; ++j) {
    double z = 0;
    for (size_t i = 0; i < j; ++i) z += deviations[i] * u(i, j);
    if (std::isnan(row[j])) {
      deviations[j] = -z / u(j, j);
      for (size_t noise = 0; noise <= j; ++noise) {
        double entry = noise == j;
        for (size_t i = 0; i < j; ++i) entry -= root[i * c.d + noise] * u(i, j);
        root[j * c.d + noise] = entry / u(j, j);
      }
    } else {
      deviations[j] = row[j] - model.means[component * c.d + j];
      z += deviations[j] * u(j, j);
      score += std::log(u(j, j)) - z * z / 2 - std::log(2 * M_PI) / 2;
    }
  }
  return score;
}

Sums plain_pass(const Case& c, const Model& model, const Numbers& x, const Numbers& weights,
                const std::vector<int32_t>& codes, Numbers& logpdf) {
  Sums sums(c);
  std::vector<Numbers> deviations(c.k, Numbers(c.d)), roots(c.k);
  Numbers scores(c.k);
  for (size_t row = 0; row < c.n; ++row) {
    const std::span own(codes.data() + row * c.categories, c.categories);
    double top = -INFINITY, total = 0;
    for (size_t m = 0; m < c.k; ++m) {
      scores[m] = complete(c, model, m, x.data() + row * c.d, deviations[m], roots[m]);
      for (const int32_t code : own) scores[m] += code < 0 ? 0 : model.levels[m * model.n_levels + code];
      top = std::fmax(top, scores[m]);
    }
    for (double score : scores) total += std::exp(score - top);
    sums.loglik += weights[row] * (logpdf[row] = top + std::log(total));
    for (size_t m = 0; m < c.k; ++m) {
      const double share = weights[row] * std::exp(scores[m] - logpdf[row]);
      sums.counts[m] += share;
      for (const int32_t code : own) {
        if (code >= 0) sums.levels[m * model.n_levels + code] += share;
      }
      for (size_t i = 0; i < c.d; ++i) {
        sums.first[m * c.d + i] += share * deviations[m][i];
        for (size_t j = 0; j < c.d; ++j) {
          double entry = deviations[m][i] * deviations[m][j];
          for (size_t a = 0; c.gaps && a < c.d; ++a) entry += roots[m][i * c.d + a] * roots[m][j * c.d + a];
          if (c.form != Form::diagonal || i == j) sums.scatter[place(c, m, i, j)] += share * entry;
        }
      }
    }
  }
  return sums;
}

bool close(const Numbers& a, const Numbers& b, double tolerance) {
  for (size_t i = 0; i < a.size(); ++i) {
    if (!(std::fabs(a[i] - b[i]) <= tolerance)) return false;
  }
  return true;
}

// After Lloyd's steps have settled, no row is nearer to another cluster's mean than to its own.
bool kmeans_settles(Job& job, const Case& c, const Rows& rows, const Numbers& x, const Numbers& weights) {
  std::vector<int64_t> chosen(c.k);
  std::vector<int32_t> labels(c.n);
  Numbers uniforms(c.k), means(c.k * c.d), sizes(c.k);
  for (size_t m = 0; m < c.k; ++m) uniforms[m] = (m + 0.5) / c.k;
  seed_centres(job, rows, c.k, 1, uniforms.data(), chosen.data());
  lloyd(job, rows, c.k, chosen.data(), 1000, 0, labels.data());
  for (size_t row = 0; row < c.n; ++row) sizes[labels[row]] += weights[row];
  for (size_t i = 0; i < x.size(); ++i) {
    means[labels[i / c.d] * c.d + i % c.d] += weights[i / c.d] * x[i] / sizes[labels[i / c.d]];
  }
  for (size_t row = 0; row < c.n; ++row) {
    Numbers squares(c.k);
    for (size_t i = 0; i < means.size(); ++i)
      squares[i / c.d] += std::pow(x[row * c.d + i % c.d] - means[i], 2);
    for (size_t m = 0; m < c.k; ++m) {
      if (sizes[m] > 0 && squares[m] < squares[labels[row]] - 1e-9) return false;
    }
  }
  return true;
}

bool agrees(const Kernels& kernels, const Case& c) {
  std::mt19937 random(c.n + c.d);
  std::uniform_real_distribution<float> uniform(-1, 1);
  Numbers x(c.n * c.d), weights(c.n), means(c.k * c.d), logs(c.k, -std::log(c.k));
  Numbers covs(c.k * c.d * c.d), factors(covs.size());
  for (Numbers* numbers : {&x, &means}) {
    for (double& value : *numbers) value = 2 * uniform(random);
  }
  for (size_t row = 0; row < c.n; ++row) {
    weights[row] = 1.5 + uniform(random);
    for (size_t j = 1 + random() % (2 * c.d + !c.d); c.gaps && j < c.d; ++j) x[row * c.d + j] = NAN;
  }
  for (size_t m = 0; m < c.k; ++m) {
    for (size_t i = 0; i < c.d; ++i) {
      for (size_t j = c.form == Form::diagonal ? i : 0; j <= i; ++j) {
        covs[place(c, m, j, i)] = covs[place(c, m, i, j)] = 2 * (i == j) + uniform(random) / c.d;
      }
    }
  }
  Numbers levels(c.k * c.categories * kLevels);
  for (double& value : levels) value = uniform(random) - 1;
  std::vector<int32_t> codes(c.n * c.categories);
  for (size_t i = 0; i < codes.size(); ++i) {
    const size_t column = i % c.categories;  // the first has no gaps, so that no row is empty
    codes[i] = column && random() % 4 == 0 ? -1 : int32_t(column * kLevels + random() % kLevels);
  }
  Job job(kernels, 2);
  std::vector<int8_t> status(c.k);
  const bool diagonal = c.form == Form::diagonal;
  if (c.d)
    factorize(job, covs.data(), c.form == Form::tied ? 1 : c.k, c.d, diagonal, nullptr, factors.data(),
              status.data());
  double unit = c.d == 0;  // the last entry of Uᵀ Σ U
  for (size_t i = diagonal ? c.d - 1 : 0; i < c.d; ++i) {
    for (size_t j = diagonal ? c.d - 1 : 0; j < c.d; ++j) {
      unit += factors[place(c, 0, i, c.d - 1)] * covs[place(c, 0, i, j)] * factors[place(c, 0, j, c.d - 1)];
    }
  }

  const std::vector<float> narrow(x.begin(), x.end());
  const ptrdiff_t cell = c.single ? 4 : 8;
  const void* data = c.single ? static_cast<const void*>(narrow.data()) : x.data();
  const Rows rows{
      static_cast<const char*>(data),        cell * ptrdiff_t(c.d), cell, c.n, c.d, c.single, weights.data(),
      c.categories ? codes.data() : nullptr, c.categories};
  const Model model{c.k,
                    c.d,
                    c.form,
                    logs.data(),
                    means.data(),
                    factors.data(),
                    nullptr,
                    nullptr,
                    c.categories ? levels.data() : nullptr,
                    c.categories * kLevels};
  Numbers logpdf(c.n), expected(c.n);
  Sums ours(c), truth = plain_pass(c, model, x, weights, codes, expected);
  const Stats out{ours.counts.data(), ours.first.data(),   ours.scatter.data(),
                  &ours.loglik,       &ours.log_certainty, ours.levels.data()};
  accumulate(job, rows, {&model, 1}, c.single, {&out, 1});
  evaluate(job, rows, model, Scores{logpdf.data(), nullptr, nullptr, nullptr, nullptr, nullptr});
  const double tolerance = (c.single ? 1e-6 : 1e-13) * double(c.n) * double(c.d + 10);
  return close({unit}, {1}, 1e-13) && close(logpdf, expected, 1e-11) &&
         close({ours.loglik}, {truth.loglik}, tolerance) && close(ours.counts, truth.counts, tolerance) &&
         close(ours.first, truth.first, tolerance) && close(ours.scatter, truth.scatter, tolerance) &&
         close(ours.levels, truth.levels, tolerance) &&
         (c.gaps || c.categories || c.n < c.k || kmeans_settles(job, c, rows, x, weights));
}

int main() {
  const size_t shapes[][3] = {{1, 1, 1},   {7, 2, 3},    {1001, 3, 5}, {385, 4, 2}, {97, 5, 9},   {769, 8, 4},
                              {193, 9, 3}, {50, 13, 17}, {49, 17, 2},  {25, 33, 3}, {61, 2, 300}, {9, 70, 2}};
  int failures = 0;
  for (const Target& target : available_targets()) {
    int cases = 0;
    for (const auto& [n, d, k] : shapes) {
      for (const Form form : {Form::diagonal, Form::tied, Form::full}) {
        for (int kind = 0; kind < 8; ++kind, ++cases) {
          if (agrees(*target.kernels,
                     {n, d, k, form, bool(kind & 1), bool(kind & 2), kind & 4 ? 1 + n % 5 : 0}))
            continue;
          std::printf("differs: n %zu, d %zu, k %zu, form %d, kind %d\n", n, d, k, int(form), kind);
          ++failures;
        }
      }
    }
    for (const size_t k : {1, 5, 19}) {
      ++cases;
      if (agrees(*target.kernels, {777, 0, k, Form::diagonal, false, false, 4})) continue;
      std::printf("differs: categories alone, k %zu\n", k);
      ++failures;
    }
    std::printf("%s: %d cases, %d failures so far\n", target.name.c_str(), cases, failures);
  }
  return failures != 0;
}
