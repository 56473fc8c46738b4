// Making each row's list of components, and a pass over lists of diagonal ones. Rows have different lists, so
// in that pass lanes run along a row.
#pragma once

#include "mixture.hpp"

namespace gaussmix {
namespace {
namespace listed {

using V = Vec<double>;
constexpr size_t kWidth = kLanes<double>, kTogether = 4;  // components whose distances are taken together

constexpr size_t kAhead = 4;   // rows
constexpr size_t kPools = 61;  // a prime, so that a grid of components spreads over them

// The score above which one vector's rows list a component. Only the best of each pool is ranked, which
// takes no branch, and lets a row list one more wherever two of its nearest share a pool.
INLINE V bar_of(const Column<double>* scores, size_t v, size_t k, Reach reach) {
  V highest[kMostNearest + 1], pools[kPools];
  for (V& place : highest) place = splat(-kInfinity);
  for (V& pool : pools) pool = splat(-kInfinity);
  for (size_t c = 0; c < k; ++c) pools[c % kPools] = greater(scores[c].v[v], pools[c % kPools]);
  for (V score : pools) {
    for (size_t i = 0; i <= reach.nearest; ++i) {
      const V held = highest[i];
      highest[i] = greater(score, held), score = lesser(score, held);
    }
  }
  return lesser(highest[reach.nearest], highest[0] - reach.margin);
}

inline Pair* shortlist(const Plan* head, const Rows& rows, Range range, Reach reach, void* scratch,
                       Pair* next, double* sums) {
  const auto& packed = *static_cast<const Packed<double>*>(head);
  const auto list = [&](const Tile<double>& tile, const Column<double>* scores) {
    for (size_t v = 0; v * kWidth < tile.rows; ++v) {
      const V bar = tile.weight->v[v] > 0 ? bar_of(scores, v, packed.k, reach) : splat(kInfinity);
      for (size_t c = 0; c < packed.k; ++c) {
        uint64_t lanes = nonzero_lanes<double>(scores[c].v[v] > bar ? splat(1.0) : V{});
        for (; lanes; lanes &= lanes - 1)
          *next++ = {int32_t(tile.begin + v * kWidth + __builtin_ctzll(lanes)), int32_t(packed.index[c])};
      }
    }
  };
  Arena arena{scratch};
  return Pass<double>(packed, arena).inspect(rows, range, sums, list) ? next : nullptr;
}

// Each component's means and then its scales, its centre, and its offset. Padding is 0.
struct Tables {
  size_t vectors;
  V *shapes, *centres;
  double* offsets;

  Tables(const Model& model, Arena& arena)
      : vectors(divide_up(model.d, kWidth)),
        shapes(arena.take<V>(model.k * 2 * vectors)),
        centres(arena.take<V>(model.centres ? model.k * vectors : 0)),
        offsets(arena.take<double>(model.k)) {}
};

struct ListedWork {
  V* x;
  double* scores;

  ListedWork(const Model& model, Arena& arena)
      : x(arena.take<V>(divide_up(model.d, kWidth))),
        scores(arena.take<double>(model.k + kTogether + kWidth)) {}
};

template <class Cell>
INLINE void read_padded(const Cell* from, size_t d, V* to) {
  using Cells = typename VectorOf<Cell, kWidth * sizeof(Cell)>::type;
  size_t v = 0;
  for (; v < d / kWidth; ++v) to[v] = __builtin_convertvector(load<Cells>(from + v * kWidth), V);
  if (d % kWidth) to[v] = V{};
  for (size_t lane = 0; lane < d % kWidth; ++lane) to[v][lane] = from[v * kWidth + lane];
}

inline size_t plan(const Model& model, void* memory) {
  Arena arena{memory};
  const Tables t(model, arena);
  for (size_t c = 0, d = model.d; memory && c < model.k; ++c) {
    V *mean = t.shapes + c * 2 * t.vectors, *scale = mean + t.vectors, logs{};
    read_padded(model.means + c * d, d, mean);
    read_padded(model.factors + c * d, d, scale);
    if (model.centres) read_padded(model.centres + c * d, d, t.centres + c * t.vectors);
    for (size_t v = 0; v < t.vectors; ++v) logs += log_of<double>(scale[v] > 0 ? scale[v] : splat(1.0));
    t.offsets[c] = model.log_weights[c] + sum_lanes<double>(logs) - double(d) * kHalfLog2Pi;
  }
  return arena.used;
}

inline size_t scratch_bytes(const Model& model) {
  Arena arena{nullptr};
  ListedWork(model, arena);
  return arena.used;
}

// Writes the scores of `count` components, with −∞ for a vector more, and returns the highest.
INLINE double score(const Tables& t, const V* x, const int32_t* list, size_t count, double* scores) {
  double top = -kInfinity;
  for (size_t begin = 0; begin < count; begin += kTogether) {
    const V* shapes[kTogether];
    V squares[kTogether] = {};
    double distances[kTogether + kWidth] = {};
    UNROLLED for (size_t i = 0; i < kTogether; ++i) {
      shapes[i] = t.shapes + size_t(list[lesser(begin + i, count - 1)]) * 2 * t.vectors;
    }
    for (size_t v = 0; v < t.vectors; ++v) {
      UNROLLED for (size_t i = 0; i < kTogether; ++i) {
        const V z = (x[v] - shapes[i][v]) * shapes[i][t.vectors + v];
        squares[i] += z * z;
      }
    }
    fold<double>(squares, distances);
    for (size_t i = begin; i < begin + kTogether; ++i) {
      scores[i] = i < count ? t.offsets[list[i]] - distances[i - begin] / 2 : -kInfinity;
      top = greater(scores[i], top);
    }
  }
  store(scores + count, splat(-kInfinity));
  return top;
}

inline void accumulate(const Model& model, void* memory, const Rows& rows, const int32_t* order, Range range,
                       Shortlists lists, void* scratch, double* sums) {
  Arena planned{memory}, arena{scratch};
  const Tables t(model, planned);
  const ListedWork own(model, arena);
  const size_t width = divide_up(model.d, kListedPadding) * kListedPadding;
  double *const counts = sums + 2 * model.k * width, *const totals = counts + model.k;
  for (size_t place = range.begin; place < range.end; ++place) {
    const size_t row = size_t(order[place]), later = size_t(order[lesser(place + kAhead, range.end - 1)]);
    for (size_t at = 0; at < rows.d * (rows.single ? 4 : 8) + 63; at += 64)
      __builtin_prefetch(rows.data + ptrdiff_t(later) * rows.row_stride + at);
    __builtin_prefetch(lists.members + lists.starts[later]);
    const double weight = rows.weights ? rows.weights[row] : 1;
    if (weight == 0) continue;
    const char* cells = rows.data + ptrdiff_t(row) * rows.row_stride;
    if (rows.single)
      read_padded(reinterpret_cast<const float*>(cells), rows.d, own.x);
    else
      read_padded(reinterpret_cast<const double*>(cells), rows.d, own.x);
    const int32_t* list = lists.members + lists.starts[row];
    const size_t count = size_t(lists.starts[row + 1] - lists.starts[row]);
    const double top = score(t, own.x, list, count, own.scores);
    V total{};
    for (size_t i = 0; i < count; i += kWidth) {
      V shares[] = {load<V>(own.scores + i) - top};
      exp_in_place(shares, kNegligible<double>);
      store(own.scores + i, shares[0]);
      total += shares[0];
    }
    const double sum = greater(sum_lanes<double>(total), 1.0), log_sum = __builtin_log(sum);
    totals[0] += weight * (top + log_sum), totals[1] -= weight * log_sum;
    for (size_t i = 0; i < count; ++i) {
      if (own.scores[i] == 0) continue;
      const size_t c = size_t(list[i]);
      const double share = own.scores[i] * (weight / sum);
      const V* centre = model.centres ? t.centres + c * t.vectors : t.shapes + c * 2 * t.vectors;
      double *first = sums + 2 * c * width, *squares = first + width;
      counts[c] += share;
      for (size_t v = 0; v < t.vectors; ++v, first += kWidth, squares += kWidth) {
        const V deviation = own.x[v] - centre[v], product = share * deviation;
        store(first, load<V>(first) + product);
        store(squares, load<V>(squares) + product * deviation);
      }
    }
  }
}

}  // namespace listed
}  // namespace
}  // namespace gaussmix
