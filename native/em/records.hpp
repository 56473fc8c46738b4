// What the loop carries for one model. The records are those of gaussmix.engine, without the axis of models.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "../pool.hpp"

namespace gaussmix::em {

using Vector = std::vector<double>;
using Values = std::span<const double>;
constexpr double kFailed = -std::numeric_limits<double>::infinity();
constexpr int8_t kSingular = 2;

// A stack of matrices, or of their diagonals, for k components in d columns.
struct Shape {
  size_t k = 0, d = 0;
  Form form = Form::diagonal;

  bool operator==(const Shape&) const = default;
  bool diagonal() const { return form == Form::diagonal; }
  size_t count() const { return form == Form::tied ? 1 : k; }
  size_t each() const { return diagonal() ? d : d * d; }
  size_t size() const { return count() * each(); }
  // Which matrix a component has, and where a column's variance lies in it.
  size_t of(size_t c) const { return form == Form::tied ? 0 : c; }
  size_t at(size_t j) const { return diagonal() ? j : j * (d + 1); }
};

struct Array {
  std::vector<size_t> shape;
  Vector values;
};

// By the names in gaussmix.stats.
using Extras = std::map<std::string, Array, std::less<>>;
constexpr std::string_view kLevels = "levels", kLoadings = "loadings", kNoise = "noise", kTails = "tails",
                           kGate = "covariates", kSlopes = "predictors";

inline const Array* find(const Extras& extras, std::string_view name) {
  const auto found = extras.find(name);
  return found == extras.end() ? nullptr : &found->second;
}

// A pass fills these with sums about the centres, which are then turned into moments in place.
struct Moments {
  Shape shape;
  Vector counts, means, covs;
  Extras extras;
};

struct Estimate {
  Shape shape;
  Vector weights, log_weights, means, covs, factors;
  Vector precisions;  // empty until they are needed
  std::vector<int8_t> status;
  double penalty = 0;
  Array memory;
  Extras extras;
};

struct State {
  Estimate estimate;
  Moments moments;
  double loglik = 0, log_certainty = 0, objective = 0;
};

// Degrees of freedom, as in gaussmix.engine.rules.robust.
constexpr double kLeastDof = 1, kMostDof = 200, kFirstDof = 5;

inline double total(Values values) {
  double sum = 0;
  for (const double value : values) sum += value;
  return sum;
}

// Runs task(0), ..., task(count − 1), on several threads if each has `work` multiply-adds enough.
template <class Each>
void for_each(Job& job, size_t count, double work, Each task) {
  constexpr double kWorthSharing = 1e6;
  if (work * double(count) > kWorthSharing)
    return parallel_for(job, job.threads_for(work * double(count)), count, task);
  for (size_t i = 0; i < count; ++i) task(i);
}

}  // namespace gaussmix::em
