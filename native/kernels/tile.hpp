// A tile is a few hundred rows, transposed so that vector lanes run across rows.
#pragma once

#include "../kernels.hpp"
#include "simd.hpp"

namespace gaussmix {
namespace {

constexpr size_t kGroup = 3;  // vectors of rows that are scored together
constexpr size_t kTileBytes = 3072;
// With so many columns, a row fills a cache line. Memory is asked for so many bytes beyond the next rows.
constexpr size_t kWideRow = 8, kReadAhead = 2048;
// An odd number of cache lines, so that columns do not compete for the same cache sets.
constexpr size_t kStride = (kTileBytes + 64) / kVectorBytes;

// One column of a tile: a variable, a component's scores, or the rows' weights.
template <class T>
union Column {
  Vec<T> v[kStride];
  T at[kStride * kLanes<T>];
};

// Hands out aligned pieces of one block. Over null it only measures.
struct Arena {
  void* base;
  size_t used = 0;

  template <class T>
  T* take(size_t count) {
    const size_t start = used;
    used += divide_up(count * sizeof(T), 64) * 64;
    return base ? reinterpret_cast<T*>(static_cast<char*>(base) + start) : nullptr;
  }
};

template <class T>
struct Tile {
  Column<T>*x, *weight;
  size_t begin = 0, rows = 0;
  size_t vectors = 0;  // whole groups; the padding repeats the last row with weight 0

  Tile(Arena& arena, size_t d) : x(arena.take<Column<T>>(d)), weight(arena.take<Column<T>>(1)) {}

  // Reads rows, less the origin, and says whether any cell is NaN.
  bool read(const Rows& from, size_t first, size_t count, const T* origin) {
    begin = first;
    rows = count;
    vectors = divide_up(count, kGroup * kLanes<T>) * kGroup;
    Column<T>* __restrict const own = weight;
    const double* const given = from.weights;
    for (size_t v = 0, end = vectors; !given && v < end; ++v) own->v[v] = splat<T>(1);
    for (size_t i = 0; given && i < count; ++i) own->at[i] = T(given[first + i]);
    for (size_t i = count; i < vectors * kLanes<T>; ++i) own->at[i] = 0;
    if constexpr (sizeof(T) == 8) {
      if (!from.single) return transpose<double>(from, origin);
    }
    return transpose<float>(from, origin);
  }

  // A weight of 0 cannot cancel a cell that overflows, so such rows are moved to the origin.
  void clear_weightless(const Rows& from) {
    for (size_t v = 0; from.weights && v < vectors; ++v) {
      const auto counts = weight->v[v] > 0;
      if (!nonzero_lanes<T>(counts ? Vec<T>{} : splat<T>(1))) continue;
      for (size_t j = 0; j < from.d; ++j) x[j].v[v] = counts ? x[j].v[v] : Vec<T>{};
    }
  }

 private:
  template <class Cell, size_t... Lane>
  static INLINE Vec<T> gather(const char* cell, ptrdiff_t stride, Indices<Lane...>) {
    return Vec<T>{T(load<Cell>(cell + ptrdiff_t(Lane) * stride))...};
  }

  template <class Cell, size_t... Lane>
  static INLINE Vec<T> gather(const char* const* row, ptrdiff_t offset, Indices<Lane...>) {
    return Vec<T>{T(load<Cell>(row[Lane] + offset))...};
  }

  template <class Cell>
  bool transpose(const Rows& from, const T* origin) {
    const ptrdiff_t down = from.row_stride, across = from.column_stride;
    const char* const top = from.data + ptrdiff_t(begin) * down;
    const size_t d = from.d, whole = rows / kLanes<T>;
    Column<T>* const to = x;
    Vec<T> gaps{};
    auto put = [&](size_t v, size_t j, Vec<T> value) {
      gaps = value == value ? gaps : value;
      to[j].v[v] = origin ? value - origin[j] : value;
    };
    if (down == sizeof(Cell)) {
      for (size_t j = 0; j < d; ++j) {
        const char* column = top + ptrdiff_t(j) * across;
        for (size_t v = 0; v < whole; ++v) {
          put(v, j, gather<Cell>(column + v * kLanes<T> * sizeof(Cell), sizeof(Cell), CountTo<kLanes<T>>{}));
        }
      }
    } else {
      for (size_t v = 0; v < whole; ++v) {
        const char *row = top + ptrdiff_t(v * kLanes<T>) * down,
                   *later = row + ptrdiff_t(kLanes<T>) * down + kReadAhead;
        for (size_t j = 0; j < d; ++j) {
          // Reads that jump between wide rows hide from the processor that they run on in order.
          if (d >= kWideRow) __builtin_prefetch(later + j * kLanes<T> * sizeof(Cell));
          put(v, j, gather<Cell>(row + ptrdiff_t(j) * across, down, CountTo<kLanes<T>>{}));
        }
      }
    }
    for (size_t v = whole; v < vectors; ++v) {
      const char* row[kLanes<T>];
      for (size_t lane = 0; lane < kLanes<T>; ++lane)
        row[lane] = top + ptrdiff_t(lesser(v * kLanes<T> + lane, rows - 1)) * down;
      for (size_t j = 0; j < d; ++j)
        put(v, j, gather<Cell>(row, ptrdiff_t(j) * across, CountTo<kLanes<T>>{}));
    }
    return nonzero_lanes<T>(gaps) != 0;
  }
};

}  // namespace
}  // namespace gaussmix
