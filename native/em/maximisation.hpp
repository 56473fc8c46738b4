// The M-step: from moments, through the pulls, the family and the floor, to the factors.
#pragma once

#include <optional>

#include "families.hpp"

namespace gaussmix::em {

// An array that the models of a batch, or a model's components, may share.
struct Parameter {
  const double* data = nullptr;
  size_t model_stride = 0, component_stride = 0;

  explicit operator bool() const { return data; }
  const double* at(size_t model, size_t c = 0) const {
    return data ? data + model * model_stride + c * component_stride : nullptr;
  }
  double value(size_t model, size_t c = 0) const { return data ? *at(model, c) : 0; }
};

// As gaussmix.engine.rule.Pull.
struct Pull {
  Parameter rows, target, mean_rows, mean, blur, weight_rows, offset, decorrelation;
  bool dense_target, divided, revives;
};

// As gaussmix.engine.rule.Stages.
struct Rule {
  std::optional<Family> family;  // without one, a callback fits the Gaussians
  Form form = Form::diagonal;
  double added = 0, least_weight = 0;
  Parameter floor, fixed_weights, fixed_means, fixed_covs;
  std::vector<Pull> pulls;

  std::optional<double> dof;  // 0 estimates them
  Parameter noise, shares, smoothing;
  size_t noise_size = 0, n_levels = 0;
  std::vector<size_t> level_counts;
  Parameter gate;  // as fit_gate takes it
  size_t n_covariates = 0;
};

// `model` is the place in the batch, for the parameters that each model has for itself.
void fit_gaussians(Job& job, const Rule& rule, size_t model, const Moments& moments, const Array& memory,
                   Estimate& estimate);

// Degrees of freedom, the noise's weight, the levels' probabilities, slopes and the gate.
void fit_extras(const Rule& rule, size_t model, const Moments& moments, Estimate& estimate);

// Gives an estimate the log weights and the penalty of the rule's objective.
void adopt(Job& job, const Rule& rule, size_t model, Estimate& estimate);

}  // namespace gaussmix::em
