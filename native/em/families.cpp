// Orientation decides in which axes the covariances are looked at. Volume and shape are then fitted in those
// axes, by the same code for diagonals and for whole matrices.
#include "families.hpp"

#include <stdexcept>

#include "matrices.hpp"

namespace gaussmix::em {
namespace {

// Families without a closed form alternate until nothing moves by more than this, relatively.
constexpr double kSettled = 1e-9;
// One M-step's sweeps may take about this many multiply-adds. Later steps go on from there.
constexpr double kSweepWork = 5e5;
constexpr double kTiny = 1e-300;

bool has_settled(const Vector& before, const Vector& after) {
  for (size_t i = 0; i < before.size(); ++i) {
    if (std::abs(after[i] - before[i]) > kSettled * before[i]) return false;
  }
  return true;
}

void fit_equal_volumes(Job& job, Values counts, const Shape& shape, Vector& covs) {
  const size_t each = shape.each();
  Scratch volumes(shape.k);
  for (size_t c = 0; c < shape.k; ++c) {
    const double* own = &covs[c * each];
    const double log_det =
        shape.diagonal() ? log_root_det(job.kernels.algebra, shape, own)
                         : -2 * log_root_det(job.kernels.algebra, shape, factor_of(job, shape, own).data());
    volumes[c] = std::exp(log_det / double(shape.d));
  }
  const double volume = pooled(volumes, counts, 1)[0];
  for (size_t c = 0; c < shape.k; ++c) {
    for (size_t i = 0; i < each; ++i) covs[c * each + i] *= volume / volumes[c];
  }
}

void fit_proportional(Job& job, size_t sweeps, Values counts, const Shape& shape, Vector& covs,
                      Array& memory) {
  const Algebra& algebra = job.kernels.algebra;
  const size_t k = shape.k, each = shape.each();
  if (memory.shape != std::vector{k}) memory = {{k}, Vector(k, 1.0)};
  Vector &volumes = memory.values, common, before, inverse(each);
  const double all = total(counts);
  sweeps = std::min(sweeps, size_t(kSweepWork / double(each * (k + (shape.diagonal() ? 0 : shape.d)))));
  do {
    common.assign(each, 0), before = volumes;
    for (size_t c = 0; c < k; ++c) {
      if (counts[c] > 0) algebra.add(common.data(), counts[c] / all / volumes[c], &covs[c * each], each);
    }
    if (shape.diagonal())
      for (size_t j = 0; j < each; ++j) inverse[j] = 1 / common[j];
    else
      precision_of(algebra, shape, factor_of(job, shape, common.data()).data(), inverse.data());
    for (size_t c = 0; c < k; ++c)
      volumes[c] = algebra.dot(&covs[c * each], inverse.data(), each) / double(shape.d);
  } while (sweeps-- > 1 && !has_settled(before, volumes));
  for (size_t c = 0; c < k; ++c) {
    for (size_t i = 0; i < each; ++i) covs[c * each + i] = volumes[c] * common[i];
  }
}

void fit_volume_and_shape(Job& job, const Family& family, Values counts, const Shape& shape, Vector& covs,
                          Array& memory) {
  const size_t d = shape.d, each = shape.each();
  for (size_t c = 0; family.shape == 'I' && c < shape.k; ++c) {
    double sum = 0;
    for (size_t j = 0; j < d; ++j) sum += covs[c * d + j];
    std::fill_n(&covs[c * d], d, sum / double(d));
  }
  if (family.volume == 'E' && family.shape == 'V') {
    fit_equal_volumes(job, counts, shape, covs);
  } else if (family.volume == 'E') {
    const Scratch average = pooled(covs, counts, each);
    for (size_t g = 0; g < shape.count(); ++g) std::copy_n(average.data(), each, &covs[g * each]);
  } else if (family.shape == 'E') {
    fit_proportional(job, family.sweeps, counts, shape, covs, memory);
  }
}

void fit_own_axes(Job& job, const Family& family, Values counts, const Shape& shape, Vector& covs,
                  Array& memory) {
  const Algebra& algebra = job.kernels.algebra;
  const size_t k = shape.k, d = shape.d, each = d * d;
  Vector spectra(k * d), axes(k * each);
  for_each(job, k, 30.0 * double(each * d), [&](size_t c) {
    if (counts[c] > 0) return eigen(algebra, &covs[c * each], d, &spectra[c * d], &axes[c * each]);
    // Any member of the family will do for a component that is absent.
    for (size_t j = 0; j < d; ++j)
      spectra[c * d + j] = covs[c * each + shape.at(j)], axes[c * each + shape.at(j)] = 1;
  });
  fit_volume_and_shape(job, family, counts, {k, d, Form::diagonal}, spectra, memory);
  for_each(job, k, double(each * d),
           [&](size_t c) { from_axes(algebra, &spectra[c * d], &axes[c * each], d, &covs[c * each]); });
}

// Turns axes i and j by the angle that suits these spectra best, and the covariances seen in them likewise.
void turn_pair(const Algebra& algebra, Values counts, const Vector& spectra, size_t d, size_t i, size_t j,
               Vector& seen, Vector& axes) {
  double along = 0, across = 0;
  for (size_t c = 0; c < counts.size(); ++c) {
    const double pull = counts[c] / spectra[c * d + j] - counts[c] / spectra[c * d + i],
                 *own = &seen[c * d * d];
    along += pull * (own[i * d + i] - own[j * d + j]) / 2, across += pull * own[i * d + j];
  }
  const double length = std::sqrt(along * along + across * across);
  if (!(length > 0)) return;
  const double larger = std::sqrt((1 + std::abs(along) / length) / 2),
               smaller = across / length / (2 * larger);
  const double cosine = along > 0 ? larger : smaller, sine = along > 0 ? smaller : larger;
  algebra.rotate(&axes[i * d], &axes[j * d], d, cosine, sine);
  for (size_t c = 0; c < counts.size(); ++c) {
    if (counts[c] == 0) continue;
    double *own = &seen[c * d * d], *x = own + i * d, *y = own + j * d;
    algebra.rotate(x, y, d, cosine, sine);
    const double first = cosine * x[i] + sine * x[j], second = cosine * y[j] - sine * y[i];
    x[j] = y[i] = cosine * x[j] - sine * x[i], x[i] = first, y[j] = second;
    for (size_t p = 0; p < d; ++p) own[p * d + i] = x[p], own[p * d + j] = y[p];
  }
}

// Sweeps over all pairs of axes, as in Flury and Gautschi (1986).
void fit_common_axes(Job& job, const Family& family, Values counts, const Shape& shape, Vector& covs,
                     Array& memory) {
  const Algebra& algebra = job.kernels.algebra;
  const size_t k = shape.k, d = shape.d, each = d * d;
  Vector &axes = memory.values, spectra(k * d), before, half(each), seen(k * each);
  if (const std::vector<size_t> wanted{1, d, d}; memory.shape != wanted) {
    memory = {wanted, Vector(each)};
    eigen(algebra, pooled(covs, counts, each).data(), d, half.data(), axes.data());
  }
  const Scratch columns = transposed(axes.data(), d);
  for (size_t c = 0; c < k; ++c) {
    algebra.multiply(&covs[c * each], columns.data(), half.data(), d, d, d);
    algebra.multiply(columns.data(), half.data(), &seen[c * each], d, d, d);
  }
  const double present = double(std::count_if(counts.begin(), counts.end(), [](double n) { return n > 0; }));
  const double sweeps =
      std::min(double(family.sweeps), kSweepWork / (std::max(present, 1.0) * double(each * d)));
  for (double sweep = 0;; ++sweep) {
    before = spectra;
    for (size_t c = 0; c < k; ++c) {
      for (size_t j = 0; j < d; ++j) spectra[c * d + j] = std::max(seen[c * each + shape.at(j)], kTiny);
    }
    if (family.volume == 'E') fit_equal_volumes(job, counts, {k, d, Form::diagonal}, spectra);
    if (sweep >= sweeps || (sweep > 0 && has_settled(before, spectra))) break;
    for (size_t i = 0; i < d; ++i) {
      for (size_t j = i + 1; j < d; ++j) turn_pair(algebra, counts, spectra, d, i, j, seen, axes);
    }
  }
  for (size_t c = 0; c < k; ++c) from_axes(algebra, &spectra[c * d], axes.data(), d, &covs[c * each]);
}

}  // namespace

void keep_diagonals(Shape& shape, Vector& covs) {
  if (shape.diagonal()) return;
  Vector diagonals(shape.k * shape.d);
  for (size_t c = 0; c < shape.k; ++c) {
    for (size_t j = 0; j < shape.d; ++j)
      diagonals[c * shape.d + j] = covs[shape.of(c) * shape.each() + shape.at(j)];
  }
  covs.swap(diagonals), shape.form = Form::diagonal;
}

void project(Job& job, const Family& family, Values counts, Shape& shape, Vector& covs, Array& memory) {
  const Form form = family.form();
  if (form == Form::diagonal) keep_diagonals(shape, covs);
  if (shape.form < form && (shape.diagonal() || shape.k > 1))
    throw std::invalid_argument("These moments are too simple for the family.");
  if (form == Form::tied && shape.form == Form::full) {
    const Scratch average = pooled(covs, counts, shape.each());
    covs.assign(average.data(), average.data() + average.size());
  }
  shape.form = form;
  if (form == Form::tied || shape.d == 0) return;
  if (form == Form::diagonal || family.orientation == family.shape)
    fit_volume_and_shape(job, family, counts, shape, covs, memory);
  else
    (family.orientation == 'V' ? fit_own_axes : fit_common_axes)(job, family, counts, shape, covs, memory);
}

}  // namespace gaussmix::em
