// The uniform component. Its array holds its log odds, d log widths, d centres and its levels' log
// probabilities.
#pragma once

#include "gaps.hpp"

namespace gaussmix {
namespace {

// One row's score. An exact cell has the box's density, and an interval the share of the box that it covers.
inline double noise_score(const Model& model, const Rows& rows, size_t row) {
  if (rows.labels && rows.labels[row] >= 0) return -kInfinity;
  const double *log_widths = model.noise + 1, *centres = log_widths + model.d, *levels = centres + model.d;
  const auto observed = [&](size_t j) {
    const char* cell = rows.data + ptrdiff_t(row) * rows.row_stride + ptrdiff_t(j) * rows.column_stride;
    const double value = rows.single ? load<float>(cell) : load<double>(cell);
    return value == value;
  };
  double score = model.noise[0];
  for (size_t j = 0; j < model.d; ++j) score -= observed(j) ? log_widths[j] : 0;
  for (size_t slot = 0; slot < rows.bounds_width; slot += 3) {
    const double* bounds = rows.bounds + row * rows.bounds_width + slot;
    if (!(bounds[0] >= 0 && bounds[0] < double(model.d))) continue;
    const size_t j = size_t(bounds[0]);
    const double half = __builtin_exp(log_widths[j]) / 2;
    const double covered = lesser(bounds[2], centres[j] + half) - greater(bounds[1], centres[j] - half);
    score += covered > 0 ? __builtin_log(covered) - (observed(j) ? 0 : log_widths[j]) : -kInfinity;
  }
  for (size_t j = 0; j < rows.n_categories; ++j) {
    const int32_t code = rows.codes[row * rows.n_categories + j];
    score += code >= 0 ? levels[code] : 0;
  }
  return score;
}

// A tile's scores. Where rows have nothing but values and gaps, most of them share one.
inline void score_noise(const Model& model, const Rows& rows, const Tile<double>& tile, const Gaps& gaps,
                        Column<double>* score) {
  const double* log_widths = model.noise + 1;
  double whole = model.noise[0];
  for (size_t j = 0; j < model.d; ++j) whole -= log_widths[j];
  for (size_t v = 0; v < tile.vectors; ++v) score->v[v] = splat(whole);
  if (rows.codes || rows.labels || rows.errors || rows.bounds) {
    for (size_t i = 0; i < tile.rows; ++i) {
      if (tile.weight->at[i] > 0) score->at[i] = noise_score(model, rows, tile.begin + i);
    }
    return;
  }
  gaps.each_listed([&](size_t row, const uint32_t* columns, size_t m) {
    for (size_t a = 0; a < m; ++a) score->at[row] += log_widths[columns[a]];
  });
}

}  // namespace
}  // namespace gaussmix
