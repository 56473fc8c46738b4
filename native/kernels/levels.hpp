// Categorical columns, which are independent given the component. As with gaps, lanes run across
// components: they all look up the same level in a row.
#pragma once

#include "gaps.hpp"

namespace gaussmix {
namespace {

// The log probabilities, band by band. Slot 0 of each band stands for a gap, which scores nothing.
struct LevelTables {
  size_t k, bands, slots;  // no slots if there are no categories
  Doubles* logs;

  void lay_out(Arena& arena, const Model& model, size_t present) {
    k = present, bands = divide_up(k, kBand), slots = model.levels ? model.n_levels + 1 : 0;
    logs = arena.take<Doubles>(bands * slots);
  }

  size_t sums() const { return bands * slots * kBand; }

  void fill(const Model& model, const size_t* index) {
    for (size_t i = 0; i < bands * slots; ++i) logs[i] = Doubles{};
    for (size_t c = 0; c < k; ++c) {
      for (size_t slot = 1; slot < slots; ++slot)
        logs[c / kBand * slots + slot][c % kBand] = model.levels[index[c] * model.n_levels + slot - 1];
    }
  }

  // Adds the log probability of each row's levels to its scores.
  void score(const Rows& from, const Tile<double>& tile, Column<double>* scores) const {
    each_band([&](auto lanes, size_t band) {
      const Doubles* table = logs + band * slots + 1;
      Column<double>* own = scores + band * kBand;
      each_row(from, tile, [&](size_t i, const int32_t* codes, size_t count) {
        Doubles total{};
        for (size_t j = 0; j < count; ++j) total += table[codes[j]];
        UNROLLED for (size_t lane = 0; lane < lanes.value; ++lane) own[lane].at[i] += total[lane];
      });
    });
  }

  // Adds each row's shares to the counts of its levels.
  void count(const Rows& from, const Tile<double>& tile, const Column<double>* shares, double* sums) const {
    each_band([&](auto lanes, size_t band) {
      double* table = sums + (band * slots + 1) * kBand;
      const Column<double>* own = shares + band * kBand;
      each_row(from, tile, [&](size_t i, const int32_t* codes, size_t count) {
        const Doubles share = [&]<size_t... Lane>(Indices<Lane...>) {
          return Doubles{(Lane < lanes.value ? own[Lane].at[i] : 0.0)...};
        }(CountTo<kBand>{});
        for (size_t j = 0; j < count; ++j) {
          double* to = table + codes[j] * ptrdiff_t(kBand);
          store(to, load<Doubles>(to) + share);
        }
      });
    });
  }

  void unpack(const double* sums, size_t c, double* counts) const {
    for (size_t slot = 1; slot < slots; ++slot) counts[slot - 1] = sums[(c / kBand * slots + slot) * kBand + c % kBand];
  }

 private:
  // Calls body(Size<components in the band>, band).
  template <class Body>
  INLINE void each_band(Body body) const {
    for (size_t band = 0; band < bands; ++band)
      with_size<kBand>(lesser(kBand, k - band * kBand), [&](auto lanes) { body(lanes, band); });
  }

  template <class Body>
  static INLINE void each_row(const Rows& from, const Tile<double>& tile, Body body) {
    const size_t count = from.n_categories, rows = tile.rows;
    const int32_t* codes = from.codes + tile.begin * count;
    for (size_t i = 0; i < rows; ++i, codes += count) body(i, codes, count);
  }
};

INLINE bool has_level(const Rows& rows, size_t row) {
  for (size_t j = 0; j < rows.n_categories; ++j) {
    if (rows.codes[row * rows.n_categories + j] >= 0) return true;
  }
  return false;
}

}  // namespace
}  // namespace gaussmix
