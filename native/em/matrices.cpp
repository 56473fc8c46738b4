#include "matrices.hpp"

#include <numeric>

#include "../passes.hpp"

namespace gaussmix::em {
namespace {

// Rows whose cosine is below this are orthogonal. Jacobi's method gets there in about ten sweeps.
constexpr double kOrthogonal = 1e-14;
constexpr int kMostSweeps = 60;
// A pivot is raised to this share of its column's variance, and of the largest one.
constexpr double kLeastPivot = 1e-16, kLeastOfLargest = 1e-100;

// Rows R with Rᵀ R = matrix / scale. They are independent even where the matrix is singular.
void root_of(const Algebra& algebra, const double* matrix, size_t d, double scale, double* root) {
  for (size_t i = 0; i < d; ++i) {
    double* row = root + i * d;
    for (size_t j = 0; j < d; ++j) row[j] = j < i ? 0 : matrix[i * d + j] / scale;
    const double least = std::max(kLeastPivot * row[i], kLeastOfLargest);
    for (size_t p = 0; p < i; ++p) algebra.add(row + i, -root[p * d + i], root + p * d + i, d - i);
    const double inverse = row[i] > least ? 1 / std::sqrt(row[i]) : 0;
    for (size_t j = i; j < d; ++j) row[j] *= inverse;
    if (inverse == 0) row[i] = std::sqrt(least);
  }
}

}  // namespace

void add_outer(const Shape& shape, double* matrix, double scale, const double* v) {
  for (size_t i = 0, d = shape.d; i < d; ++i) {
    if (shape.diagonal())
      matrix[i] += v[i] * v[i] * scale;
    else
      for (size_t j = 0; j < d; ++j) matrix[i * d + j] += v[i] * v[j] * scale;
  }
}

Scratch pooled(Values stack, Values counts, size_t each) {
  if (stack.size() == each) return Scratch(stack);
  Scratch average(each);
  const double all = total(counts);
  for (size_t c = 0; c < counts.size(); ++c) {
    const double share = counts[c] / all;
    for (size_t i = 0; share != 0 && i < each; ++i) average[i] += share * stack[c * each + i];
  }
  return average;
}

Scratch counts_behind(const Shape& shape, Values counts) {
  const double all = total(counts);
  return Scratch(shape.form == Form::tied ? Values(&all, 1) : counts);
}

double log_root_det(const Algebra& algebra, const Shape& shape, const double* factor) {
  return algebra.log_product(factor, shape.at(1), shape.d);
}

Scratch factor_of(Job& job, const Shape& shape, const double* matrix, const double* floor) {
  Scratch copy(Values(matrix, shape.each())), factor(shape.each()), zeros(floor ? 0 : shape.d);
  int8_t status = 0;
  if (shape.d)
    factorize(job, copy.data(), 1, shape.d, shape.diagonal(), floor ? floor : zeros.data(), factor.data(),
              &status);
  if (status == kSingular) std::fill_n(factor.data(), factor.size(), NAN);
  return factor;
}

Scratch transposed(const double* matrix, size_t d) {
  Scratch turned(d * d);
  for (size_t i = 0; i < d; ++i) {
    for (size_t j = 0; j < d; ++j) turned[i * d + j] = matrix[j * d + i];
  }
  return turned;
}

void precision_of(const Algebra& algebra, const Shape& shape, const double* factor, double* precision) {
  const size_t d = shape.d;
  if (shape.diagonal()) {
    for (size_t j = 0; j < d; ++j) precision[j] = factor[j] * factor[j];
  } else {
    const Scratch lower = transposed(factor, d);
    algebra.multiply(lower.data(), lower.data(), precision, d, d, d);
  }
}

const Vector& precisions(Job& job, Estimate& estimate) {
  const Shape& shape = estimate.shape;
  if (estimate.precisions.empty()) {
    estimate.precisions.resize(shape.size());
    for_each(job, shape.count(), shape.diagonal() ? 0 : double(shape.each() * shape.d), [&](size_t g) {
      const size_t at = g * shape.each();
      precision_of(job.kernels.algebra, shape, estimate.factors.data() + at, estimate.precisions.data() + at);
    });
  }
  return estimate.precisions;
}

// One-sided Jacobi on the Cholesky factor (Veselić and Hari 1989): its rows are turned until orthogonal.
void eigen(const Algebra& algebra, const double* matrix, size_t d, double* values, double* axes) {
  double scale = std::numeric_limits<double>::min();
  for (size_t j = 0; j < d; ++j) scale = std::max(scale, matrix[j * (d + 1)]);
  Scratch root(d * d), squares(d);
  root_of(algebra, matrix, d, scale, root.data());
  bool turned = true;
  for (int sweep = 0;; ++sweep) {
    for (size_t i = 0; i < d; ++i) squares[i] = algebra.dot(&root[i * d], &root[i * d], d);
    if (!turned || sweep == kMostSweeps) break;
    turned = false;
    for (size_t i = 0; i < d; ++i) {
      for (size_t j = i + 1; j < d; ++j) {
        const double across = algebra.dot(&root[i * d], &root[j * d], d);
        if (!(across * across > kOrthogonal * kOrthogonal * squares[i] * squares[j])) continue;
        const double half = (squares[i] - squares[j]) / 2;
        const double tangent =
            across / (half + std::copysign(std::sqrt(half * half + across * across), half));
        const double cosine = 1 / std::sqrt(1 + tangent * tangent);
        algebra.rotate(&root[i * d], &root[j * d], d, cosine, cosine * tangent);
        squares[i] += tangent * across, squares[j] -= tangent * across;
        turned = true;
      }
    }
  }
  std::vector<size_t> order(d);
  std::iota(order.begin(), order.end(), size_t(0));
  if (std::isfinite(total(squares))) {
    std::sort(order.begin(), order.end(),
              [&](size_t i, size_t j) { return std::pair(squares[i], i) < std::pair(squares[j], j); });
  }
  for (size_t i = 0; i < d; ++i) {
    const double inverse = 1 / std::sqrt(squares[order[i]]);
    values[i] = squares[order[i]] * scale;
    for (size_t j = 0; j < d; ++j) axes[i * d + j] = root[order[i] * d + j] * inverse;
  }
}

void from_axes(const Algebra& algebra, const double* values, const double* axes, size_t d, double* matrix) {
  Scratch root(d * d);
  for (size_t i = 0; i < d; ++i) algebra.add(&root[i * d], std::sqrt(values[i]), axes + i * d, d);
  algebra.multiply(root.data(), root.data(), matrix, d, d, d);
}

}  // namespace gaussmix::em
