// A model laid out for the lanes, and the way back from its sums to statistics.
#pragma once

#include "algebra.hpp"
#include "errors.hpp"
#include "gaps.hpp"
#include "gate.hpp"
#include "levels.hpp"
#include "moments.hpp"
#include "score.hpp"
#include "tails.hpp"

namespace gaussmix {
namespace {

// Whitening the rows before the means are subtracted loses digits in proportion to the means' distance
// from the origin, in standard deviations; a pooled scatter loses them as its square.
constexpr double kWhiteningReach = 1e3;
template <class T>
constexpr double kPoolingLoss = sizeof(T) == 8 ? 1e4 : 32;

constexpr size_t kTotals = 2;  // the sums begin with loglik and log_certainty

template <class T>
struct Packed : Plan {
  Model model;
  size_t k;       // components that are present
  size_t* index;  // their places in the model
  size_t blanks;  // leading columns with no density of their own, as their pivots of 0 say
  bool gaps, whitened, pooled;
  size_t factor_span, span;  // from one component's factor, and its sums, to the next
  T* origin;                 // subtracted from the rows, the means and the centres
  T *zeros, *offsets, *means, *centres, *factors;
  GapTables tables;
  LevelTables levels;
  TailTables tails;
  GateTables gate;
  ErrorTables errors;

  void lay_out(Arena& arena, const Model& from, Route route) {
    model = from, gaps = route.gaps, k = 0;
    for (size_t c = 0; c < model.k; ++c) k += present(c);
    const size_t d = model.d, triangle = d * (d + 1) / 2;
    factor_span = model.form == Form::diagonal ? d : model.form == Form::tied ? 0 : triangle;
    index = arena.take<size_t>(k);
    origin = arena.take<T>(d);
    zeros = arena.take<T>(d);
    offsets = arena.take<T>(k);
    means = arena.take<T>(k * d);
    centres = arena.take<T>(k * d);
    factors = arena.take<T>(factor_span ? k * factor_span : triangle);
    errors.lay_out(arena, model, k);
    gaps = gaps && !errors.k;  // that stage has its own way with them
    tables = {};
    if (gaps) tables.lay_out(arena, model, k);
    levels.lay_out(arena, model, k);
    tails.lay_out(arena, model, k, gaps);
    gate.lay_out(arena, model, k);
  }

  void fill(Route route) {
    const size_t d = model.d;
    for (size_t c = 0, slot = 0; c < model.k; ++c) {
      if (present(c)) index[slot++] = c;
    }
    for (size_t j = 0; j < d; ++j) {
      double sum = 0;
      for (size_t c = 0; c < k; ++c) sum += model.means[index[c] * d + j];
      origin[j] = T(sum / double(greater<size_t>(k, 1)));
      zeros[j] = 0;
    }
    for (blanks = 0; k && model.form == Form::full && blanks + 1 < d; ++blanks) {
      if (model.factors[(index[0] * d + blanks) * d + blanks] != 0) break;
    }
    const bool tied = model.form == Form::tied && k > 1 && !gaps && !model.labels && !errors.k;
    const double reach = tied ? tied_reach() : kInfinity;
    whitened = reach <= kWhiteningReach;
    pooled = whitened && route.pooling && !model.centres && reach * reach <= kPoolingLoss<T>;
    if (sizeof(T) == 8 && !whitened) origin = zeros;
    for (size_t c = 0; c < k; ++c) fill_component(c);
    if (gaps && k) tables.fill(model, index);
    if (levels.slots) levels.fill(model, index);
    tails.fill(model, index, blanks);
    gate.fill(model, index);
    errors.fill(model, index);
    span = model.form == Form::diagonal || pooled ? squares_size(d, !pooled) : scatter_size(d);
    span = divide_up(errors.k ? errors.span() : span, kLanes<T>) * kLanes<T>;
    // The last term is room for what fold writes past the end.
    sums =
        shared_sums() + (pooled ? scatter_size(d) : tables.bands * kBand * tables.block_size()) + kLanes<T>;
    tile = errors.k ? kGroup * kBand : choose_tile();
  }

  size_t level_sums() const { return kLanes<T>; }
  size_t tail_sums() const { return level_sums() + levels.sums(); }
  size_t gate_sums() const { return tail_sums() + tails.sums(); }
  size_t noise_sum() const { return gate_sums() + gate.sums(); }
  size_t component_sums(size_t c) const { return noise_sum() + (model.noise ? kBand : 0) + c * span; }
  // Where the pooled scatter lies, or else the gaps' covariances.
  size_t shared_sums() const { return component_sums(k); }

  bool unpack(const double* from, const Stats& stats) const {
    const size_t d = model.d;
    const bool diagonal = model.form == Form::diagonal, tied = model.form == Form::tied;
    *stats.loglik = from[0], *stats.log_certainty = from[1];
    if (pooled) read_scatter(from + shared_sums(), d, nullptr, stats.scatter);
    for (size_t c = 0; c < k; ++c) {
      double* first = stats.first + index[c] * d;
      double* scatter = stats.scatter + index[c] * (diagonal ? d : tied ? 0 : d * d);
      const double* own = from + component_sums(c);
      const double count = errors.k ? errors.unpack(own, c, centre_of(c), diagonal, first, scatter)
                           : diagonal || pooled ? read_squares(own, d, first, pooled ? nullptr : scatter)
                                                : read_scatter(own, d, first, scatter);
      stats.counts[index[c]] = count;
      if (levels.slots) levels.unpack(from + level_sums(), c, stats.levels + index[c] * model.n_levels);
      const double* gained = from + shared_sums() + c / kBand * tables.block_size() * kBand + c % kBand;
      for (size_t i = 0; gaps && i < tables.block_size(); ++i) scatter[i] += gained[i * kBand];
      if (origin != zeros) move_to_centre(c, count, first, scatter);
    }
    for (size_t c = 0; !diagonal && c < (tied ? 1 : k); ++c)
      mirror(stats.scatter + (tied ? 0 : index[c] * d * d));
    if (pooled && !pooling_held(stats)) return false;
    for (size_t c = 0; c < tails.k; ++c)
      tails.unpack(from + tail_sums(), c, stats.counts[index[c]], stats.tails + 4 * index[c]);
    for (size_t c = 0; c < gate.k; ++c)
      gate.unpack(from + gate_sums(), c, stats.counts[index[c]],
                  stats.gate + index[c] * (gate.q + 1) * (gate.q + 3));
    if (model.noise) unpack_noise(from[noise_sum()], stats);
    return true;
  }

 private:
  // The rows were scored under weights that add up to 1 + odds.
  void unpack_noise(double total, const Stats& stats) const {
    *stats.noise = total;
    for (size_t c = 0; c < k; ++c) total += stats.counts[index[c]];
    *stats.loglik -= total * __builtin_log1p(__builtin_exp(model.noise[0]));
  }

  bool present(size_t c) const { return model.labels || model.log_weights[c] > -kInfinity; }
  const double* centre_of(size_t c) const {
    return (model.centres ? model.centres : model.means) + index[c] * model.d;
  }

  double tied_reach() const {
    const size_t d = model.d;
    double most = 0;
    for (size_t j = 0; j < d; ++j) {
      double precision = 0;
      for (size_t i = j; i < d; ++i) precision += model.factors[j * d + i] * model.factors[j * d + i];
      for (size_t c = 0; c < k; ++c) {
        const double apart = model.means[index[c] * d + j] - origin[j];
        most = greater(most, apart * apart * precision);
      }
    }
    return __builtin_sqrt(most);
  }

  void fill_component(size_t c) {
    const size_t d = model.d;
    const bool diagonal = model.form == Form::diagonal;
    const double* mean = model.means + index[c] * d;
    const double* u = model.factors + index[c] * (diagonal ? d : factor_span ? d * d : 0);
    const size_t step = diagonal ? 1 : d + 1;
    offsets[c] = T(model.log_weights[index[c]] - double(d - blanks) * kHalfLog2Pi +
                   algebra::log_product(u + blanks * step, step, d - blanks));
    for (size_t j = 0; j < d; ++j) {
      centres[c * d + j] = T(centre_of(c)[j] - origin[j]);
      double entry = whitened ? 0 : mean[j] - origin[j];
      for (size_t i = 0; whitened && i <= j; ++i) entry += (mean[i] - origin[i]) * u[i * d + j];
      means[c * d + j] = T(entry);
      if (diagonal) factors[c * d + j] = T(u[j]);
    }
    if (!diagonal && (factor_span || c == 0)) pack_factor(u, d, factors + c * factor_span);
  }

  size_t choose_tile() const {
    const size_t d = model.d, group = kGroup * kLanes<T>, most = kTileBytes / sizeof(T);
    size_t rows =
        (2 * d + k + 3) * kTileBytes > 32768 && (2 * d + k + 3) * kTileBytes <= 2 * 49152 ? most / 2 : most;
    // A tile cannot be interrupted, and its fills take memory: both stay bounded for huge models.
    rows = lesser(rows, size_t(1e9) / (k * span + 1));
    if (gaps) rows = lesser(rows, size_t(1e6) / (k * d + 1));
    return greater(rows / group, size_t(1)) * group;
  }

  // The sums are about the centre as rounded to the lanes, and a pooled scatter is about the origin.
  void move_to_centre(size_t c, double count, double* first, double* scatter) const {
    const size_t d = model.d;
    const T* used = centres + c * d;
    auto rounding = [&](size_t j) { return (origin[j] - centre_of(c)[j]) + used[j]; };
    auto step = [&](size_t j) { return pooled ? origin[j] - centre_of(c)[j] : rounding(j); };
    for (size_t j = 0; j < d; ++j) first[j] += count * rounding(j);
    for (size_t i = 0; i < d; ++i) {
      const double along = step(i), moment = first[i] - count * along;
      if (model.form == Form::diagonal)
        scatter[i] += (moment + first[i]) * along;
      else
        for (size_t j = 0; j <= i; ++j) scatter[i * d + j] += moment * step(j) + along * first[j];
    }
  }

  void mirror(double* scatter) const {
    const size_t d = model.d;
    for (size_t left = 0; left < d; left += 8) {
      for (size_t i = left + 1; i < d; ++i) {
        for (size_t j = left; j < lesser(left + 8, i); ++j) scatter[j * d + i] = scatter[i * d + j];
      }
    }
  }

  // The rows may be far tighter than the model that scored them.
  bool pooling_held(const Stats& stats) const {
    const size_t d = model.d;
    for (size_t j = 0; j < d; ++j) {
      double between = 0;
      for (size_t c = 0; c < k; ++c)
        between += stats.counts[index[c]] * centres[c * d + j] * centres[c * d + j];
      if (between > 2 * kPoolingLoss<T> * stats.scatter[j * d + j]) return false;
    }
    return true;
  }
};

}  // namespace
}  // namespace gaussmix
