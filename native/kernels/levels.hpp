// Categorical columns, which are independent given the component. As with gaps, lanes run across
// components: they all look up the same level in a row.
#pragma once

#include "gaps.hpp"

namespace gaussmix {
namespace {

template <class T>
using Square = T[kBand];

// Turns vectors across components into vectors across rows, or back, by swapping ever larger blocks.
template <size_t Block = 1>
INLINE void transpose(Square<Doubles>& vectors) {
  [&]<size_t... I>(Indices<I...>) {
    UNROLLED for (size_t i = 0; i < kBand; ++i) {
      if (i & Block) continue;
      const Doubles a = vectors[i], b = vectors[i + Block];
      vectors[i] = shuffled<(I & Block ? kBand + I - Block : I)...>(a, b);
      vectors[i + Block] = shuffled<(I & Block ? kBand + I : I + Block)...>(a, b);
    }
  }(CountTo<kBand>{});
  if constexpr (2 * Block < kBand) transpose<2 * Block>(vectors);
}

// The log probabilities, level by level, and then band by band. A gap's come first, and are 0.
struct LevelTables {
  size_t k, bands, slots;  // no slots if there are no categories
  Doubles* logs;

  void lay_out(Arena& arena, const Model& model, size_t present) {
    k = present, bands = divide_up(k, kBand), slots = model.levels ? model.n_levels + 1 : 0;
    logs = arena.take<Doubles>(slots * bands);
  }

  size_t sums() const { return slots * bands * kBand; }

  void fill(const Model& model, const size_t* index) {
    for (size_t i = 0; i < slots * bands; ++i) logs[i] = Doubles{};
    for (size_t c = 0; c < k; ++c) {
      for (size_t slot = 1; slot < slots; ++slot)
        logs[slot * bands + c / kBand][c % kBand] = model.levels[index[c] * model.n_levels + slot - 1];
    }
  }

  // Adds the log probability of each row's levels to its scores.
  void score(const Rows& from, const Tile<double>& tile, Column<double>* scores) const {
    each_group([&](auto group, size_t band) {
      constexpr size_t width = group.value;
      const size_t lanes = k - band * kBand;
      const ptrdiff_t stride = ptrdiff_t(bands);
      const Doubles* table = logs + bands + band;
      Column<double>* own = scores + band * kBand;
      each_vector(from, tile, [&](size_t v, const Square<const int32_t*>& codes, size_t count) {
        Square<Doubles> totals[width] = {};
        for (size_t j = 0; j < count; ++j) {
          UNROLLED for (size_t i = 0; i < width * kBand; ++i) totals[i % width][i / width] +=
              table[codes[i / width][j] * stride + ptrdiff_t(i % width)];
        }
        UNROLLED for (size_t b = 0; b < width; ++b) transpose(totals[b]);
        UNROLLED for (size_t c = 0; c < width * kBand; ++c) {
          if (c < lanes) own[c].v[v] += totals[c / kBand][c % kBand];
        }
      });
    });
  }

  // Adds each row's shares to the counts of its levels.
  void count(const Rows& from, const Tile<double>& tile, const Column<double>* shares, double* sums) const {
    each_group([&](auto group, size_t band) {
      constexpr size_t width = group.value;
      const size_t lanes = k - band * kBand;
      const ptrdiff_t stride = ptrdiff_t(bands);
      Doubles* table = reinterpret_cast<Doubles*>(sums) + bands + band;
      const Column<double>* own = shares + band * kBand;
      each_vector(from, tile, [&](size_t v, const Square<const int32_t*>& codes, size_t count) {
        Square<Doubles> parts[width] = {};
        UNROLLED for (size_t c = 0; c < width * kBand; ++c) {
          if (c < lanes) parts[c / kBand][c % kBand] = own[c].v[v];
        }
        UNROLLED for (size_t b = 0; b < width; ++b) transpose(parts[b]);
        for (size_t j = 0; j < count; ++j) {
          UNROLLED for (size_t row = 0; row < kBand; ++row) {
            Doubles* to = table + codes[row][j] * stride;
            UNROLLED for (size_t b = 0; b < width; ++b) to[b] += parts[b][row];
          }
        }
      });
    });
  }

  void unpack(const double* sums, size_t c, double* counts) const {
    for (size_t slot = 1; slot < slots; ++slot) counts[slot - 1] = sums[slot * bands * kBand + c];
  }

 private:
  // Two bands share each look-up. Calls body(Size<bands in the group>, its first band).
  template <class Body>
  INLINE void each_group(Body body) const {
    for (size_t band = 0; band < bands; band += 2)
      with_size<2>(lesser<size_t>(2, bands - band), [&](auto group) { body(group, band); });
  }

  // Calls body(v, each row's codes, their number) for each vector of rows. The padding repeats the last row.
  template <class Body>
  static INLINE void each_vector(const Rows& from, const Tile<double>& tile, Body body) {
    const size_t count = from.n_categories, last = tile.rows - 1;
    const int32_t* first = from.codes + tile.begin * count;
    for (size_t v = 0; v * kBand <= last; ++v) {
      Square<const int32_t*> codes;
      UNROLLED for (size_t row = 0; row < kBand; ++row) codes[row] =
          first + lesser(v * kBand + row, last) * count;
      body(v, codes, count);
    }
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
