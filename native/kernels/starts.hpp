// The passes that come before EM: the survey of the columns, and the two steps of k-means.
#pragma once

#include "score.hpp"

namespace gaussmix {
namespace {

constexpr size_t kStartTile = kTileBytes / sizeof(double) / 2;

// Calls body(tile, spare columns) for each tile of the range.
template <class Body>
INLINE void each_tile(const Rows& rows, Range range, void* scratch, Body body) {
  Arena arena{scratch};
  Tile<double> tile(arena, rows.d);
  Column<double>* spare = arena.take<Column<double>>(1);
  for (size_t begin = range.begin; begin < range.end; begin += kStartTile) {
    tile.read(rows, begin, lesser(kStartTile, range.end - begin), nullptr);
    body(tile, spare);
  }
}

inline void survey(const Rows& rows, Range range, const double* centre, void* scratch, double* sums) {
  using V = Vec<double>;
  each_tile(rows, range, scratch, [&](Tile<double>& tile, Column<double>*) {
    tile.clear_weightless(rows);
    V totals[3] = {};
    for (size_t v = 0; v < tile.vectors; ++v) {
      V gaps{};
      for (size_t j = 0; j < rows.d; ++j) gaps += tile.x[j].v[v] == tile.x[j].v[v] ? V{} : splat(1.0);
      const V weight = gaps < double(rows.d) ? tile.weight->v[v] : V{};
      totals[0] += weight > 0 ? splat(1.0) : V{};
      totals[1] += weight > 0 ? gaps : V{};
      totals[2] += weight;
    }
    fold<double>(totals, sums);
    for (size_t j = 0; j < rows.d; ++j) {
      V column[3] = {};
      for (size_t v = 0; v < tile.vectors; ++v) {
        const V cell = tile.x[j].v[v], weight = tile.weight->v[v];
        const V deviation = cell == cell ? cell - centre[j] : V{};
        column[0] += cell == cell ? weight : V{};
        column[1] += weight * deviation;
        column[2] += weight * deviation * deviation;
      }
      fold<double>(column, sums + 3 * (j + 1));
    }
  });
}

inline void potentials(const Rows& rows, Range range, Centres candidates, double* closest, bool keep,
                       void* scratch, double* sums) {
  each_tile(rows, range, scratch, [&](const Tile<double>& tile, Column<double>* spare) {
    Column<double>*known = spare, *nearer = spare + 1;
    for (size_t i = 0; i < tile.vectors * kLanes<double>; ++i)
      known->at[i] = i < tile.rows ? closest[tile.begin + i] : 0;
    for (size_t v = 0; v < tile.vectors; v += kGroup) {
      distances<double, false>(tile.x, v, rows.d, candidates.k, candidates.points, nullptr,
                               [&](size_t c, size_t g, Vec<double> squares) {
                                 nearer[c].v[v + g] = lesser(squares, known->v[v + g]);
                               });
    }
    for (size_t c = 0; c < candidates.k; ++c) {
      Vec<double> total{};
      for (size_t v = 0; v < tile.vectors; ++v) total += tile.weight->v[v] * nearer[c].v[v];
      sums[c] += sum_lanes<double>(total);
    }
    for (size_t i = 0; keep && i < tile.rows; ++i) closest[tile.begin + i] = nearer->at[i];
  });
}

inline void assign(const Rows& rows, Range range, Centres centres, const double* origin, int32_t* labels,
                   void* scratch, double* sums) {
  const size_t d = rows.d;
  each_tile(rows, range, scratch, [&](const Tile<double>& tile, Column<double>* nearest) {
    for (size_t v = 0; v < tile.vectors; v += kGroup) {
      Vec<double> best[kGroup], label[kGroup] = {};
      UNROLLED for (size_t g = 0; g < kGroup; ++g) best[g] = splat(kInfinity);
      distances<double, false>(tile.x, v, d, centres.k, centres.points, nullptr,
                               [&](size_t c, size_t g, Vec<double> squares) {
                                 label[g] = squares < best[g] ? splat(double(int32_t(c))) : label[g];
                                 best[g] = lesser(squares, best[g]);
                               });
      UNROLLED for (size_t g = 0; g < kGroup; ++g) nearest->v[v + g] = label[g];
    }
    auto move = [&](size_t i, int32_t cluster, double sign) {
      double* to = sums + 1 + size_t(cluster) * (d + 2);
      const double weight = sign * tile.weight->at[i];
      to[0] += weight != 0 ? sign : 0;
      to[1] += weight;
      for (size_t j = 0; j < d; ++j) to[2 + j] += weight * (tile.x[j].at[i] - origin[j]);
    };
    // Only rows that change cluster touch the sums, and after a few steps those are few.
    int32_t* known = labels + tile.begin;
    for (size_t first = 0; first < tile.rows; first += 64) {
      const size_t count = lesser<size_t>(64, tile.rows - first);
      uint64_t moved = 0;
      size_t i = 0;
      for (; i + kLanes<double> <= count; i += kLanes<double>) {
        using Labels = VectorOf<int32_t, kVectorBytes / 2>::type;
        const Vec<double> before = __builtin_convertvector(load<Labels>(known + first + i), Vec<double>);
        moved |= nonzero_lanes<double>(load<Vec<double>>(nearest->at + first + i) - before) << i;
      }
      for (; i < count; ++i) moved |= uint64_t(nearest->at[first + i] != known[first + i]) << i;
      for (; moved; moved &= moved - 1) {
        const size_t row = first + __builtin_ctzll(moved);
        if (known[row] >= 0) move(row, known[row], -1);
        move(row, known[row] = int32_t(nearest->at[row]), 1);
        ++sums[0];
      }
    }
  });
}

}  // namespace
}  // namespace gaussmix
