#include "ranges.hpp"

#include <algorithm>

#include "kmeans.hpp"
#include "passes.hpp"

namespace gaussmix {
namespace {

// Setting up a pass takes as long as so many rows.
constexpr size_t kOverhead = 100;

// The row on which this share of the weight falls.
size_t row_at(const Rows& rows, double share) {
  if (!rows.weights) return std::min(size_t(share * double(rows.n)), rows.n - 1);
  double left = 0;
  for (size_t i = 0; i < rows.n; ++i) left += share * rows.weights[i];
  size_t row = 0;
  while (row + 1 < rows.n && (left -= rows.weights[row]) >= 0) ++row;
  return row;
}

template <class Cell>
void project(const Rows& rows, const View& view, double* columns) {
  const Buffer memory(rows.n * sizeof(double));
  double* const centred = memory.doubles();
  std::fill_n(columns, rows.n * view.width, 0.0);
  for (size_t j = 0; j < rows.d; ++j) {
    const double* scales = view.map + (view.diagonal ? j : j * view.width);
    const size_t count = view.diagonal ? 1 : view.width;
    if (std::all_of(scales, scales + count, [](double scale) { return scale == 0; })) continue;
    const char* cells = rows.data + ptrdiff_t(j) * rows.column_stride;
    for (size_t i = 0; i < rows.n; ++i) {
      const double x =
          *reinterpret_cast<const Cell*>(cells + ptrdiff_t(i) * rows.row_stride) - view.origin[j];
      centred[i] = x == x ? x : 0;
    }
    for (size_t to = 0; to < count; ++to) {
      double* column = columns + (view.diagonal ? j : to) * rows.n;
      if (const double scale = scales[to]; scale != 0)
        for (size_t i = 0; i < rows.n; ++i) column[i] += centred[i] * scale;
    }
  }
}

uint64_t hash_of(const int32_t* labels, size_t n, size_t k) {
  std::vector<uint64_t> sums(k);
  for (uint64_t i = 1; i <= n; ++i) sums[size_t(labels[i - 1])] += (i * i * 0x9E3779B97F4A7C15) >> 20;
  uint64_t hash = 0;
  for (const uint64_t sum : sums) hash += sum * sum;
  return hash;
}

}  // namespace

Rows part_of(Rows rows, Range range) {
  const auto skip = [&](auto*& field, size_t width) {
    if (field) field += range.begin * width;
  };
  rows.data += ptrdiff_t(range.begin) * rows.row_stride;
  rows.n = range.end - range.begin;
  skip(rows.weights, 1), skip(rows.codes, rows.n_categories), skip(rows.labels, 1);
  skip(rows.errors, rows.error_width), skip(rows.bounds, rows.bounds_width);
  skip(rows.covariates, rows.n_covariates);
  return rows;
}

void each_range(Job& job, const Rows& rows, std::span<const Range> ranges, double work,
                Task<Job&, size_t, const Rows&> task) {
  const auto cost = [&](size_t i) { return work * double(ranges[i].end - ranges[i].begin + kOverhead); };
  in_lots(job, ranges.size(), 1, cost, [&](Job& own, size_t i) { task(own, i, part_of(rows, ranges[i])); });
}

void partition(Job& job, const Rows& rows, const View& view, std::span<const Cutting> cuttings) {
  if (rows.n == 0) return;
  const Buffer memory(rows.n * view.width * sizeof(double));
  (rows.single ? project<float> : project<double>)(rows, view, memory.doubles());
  const ptrdiff_t size = sizeof(double);
  const Rows seen{static_cast<const char*>(memory.data()),
                  size,
                  ptrdiff_t(rows.n) * size,
                  rows.n,
                  view.width,
                  false,
                  rows.weights};
  for (const Cutting& cutting : cuttings) {
    std::vector<int64_t> chosen(cutting.k);
    for (size_t c = 0; c < (cutting.steps ? 1 : cutting.k); ++c)
      chosen[c] = int64_t(row_at(rows, cutting.uniforms[c]));
    if (cutting.steps)
      seed_centres(job, seen, cutting.k, cutting.trials, cutting.uniforms + 1, chosen.data());
    // Random centres can coincide, and one step refills the parts that are then empty.
    lloyd(job, seen, cutting.k, chosen.data(), std::max<size_t>(cutting.steps, 1), 0, cutting.labels);
    *cutting.hash = hash_of(cutting.labels, rows.n, cutting.k);
  }
}

}  // namespace gaussmix
