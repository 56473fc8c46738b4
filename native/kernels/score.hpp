// Log densities of a tile's rows, and their normalisation into responsibilities.
#pragma once

#include "tile.hpp"

namespace gaussmix {
namespace {

constexpr size_t kScoreWidth = kManyRegisters ? 8 : 4;
constexpr size_t kManyComponents = 96;

// Lays the triangle of U out in the order in which multiply_group reads it.
template <class T>
void pack_factor(const double* factor, size_t d, T* packed) {
  for (size_t start = 0, end = head_size(d, kScoreWidth); start < d; start = end, end += kScoreWidth) {
    for (size_t i = 0; i < end; ++i) {
      for (size_t j = greater(i, start); j < end; ++j) *packed++ = T(factor[i * d + j]);
    }
  }
}

// Computes N columns of z = (x − mean) U for one group, from the deviations kept of earlier columns.
template <class T, size_t N, class Sink>
INLINE void multiply_block(const Column<T>* x, size_t v, size_t start, bool keep, const T* mean, const T*& u,
                           Vec<T>* kept, Sink sink) {
  Vec<T> z[N][kGroup] = {}, deviation[kGroup];
  for (size_t i = 0; i < start; ++i, u += N) {
    UNROLLED for (size_t g = 0; g < kGroup; ++g) deviation[g] = in_register(kept[i * kGroup + g]);
    UNROLLED for (size_t j = 0; j < N; ++j) {
      UNROLLED for (size_t g = 0; g < kGroup; ++g) z[j][g] += deviation[g] * u[j];
    }
  }
  UNROLLED for (size_t i = 0; i < N; ++i) {
    UNROLLED for (size_t g = 0; g < kGroup; ++g) {
      deviation[g] = x[start + i].v[v + g] - mean[start + i];
      if (keep) kept[(start + i) * kGroup + g] = deviation[g];
    }
    UNROLLED for (size_t j = i; j < N; ++j) {
      const T entry = *u++;
      UNROLLED for (size_t g = 0; g < kGroup; ++g) z[j][g] += deviation[g] * entry;
    }
    UNROLLED for (size_t g = 0; g < kGroup; ++g) sink(start + i, g, z[i][g]);
  }
}

template <class T, size_t Head, bool More, class Sink>
INLINE void multiply_group(const Column<T>* x, size_t v, size_t d, const T* mean, const T* u, Vec<T>* kept,
                           Sink sink) {
  multiply_block<T, Head>(x, v, 0, More, mean, u, kept, sink);
  if constexpr (More) {
    for (size_t start = Head; start < d; start += kScoreWidth) {
      multiply_block<T, kScoreWidth>(x, v, start, true, mean, u, kept, sink);
    }
  }
}

template <class T, size_t Head, bool More>
void score_full_sized(const Column<T>* __restrict x, size_t vectors, size_t d, const T* __restrict mean,
                      const T* __restrict u, T offset, Vec<T>* __restrict kept, Column<T>* __restrict score) {
  for (size_t v = 0; v < vectors; v += kGroup) {
    Vec<T> squares[kGroup] = {};
    multiply_group<T, Head, More>(x, v, d, mean, u, kept,
                                  [&](size_t, size_t g, Vec<T> z) { squares[g] += z * z; });
    UNROLLED for (size_t g = 0; g < kGroup; ++g) score->v[v + g] = squares[g] * T(-0.5) + offset;
  }
}

// score = offset − ½‖(x − mean) U‖². `kept` holds d × kGroup vectors.
template <class T>
void score_full(const Tile<T>& tile, size_t d, const T* mean, const T* u, T offset, Vec<T>* kept,
                Column<T>* score) {
  with_size<kScoreWidth>(head_size(d, kScoreWidth), [&](auto head) {
    const auto sized =
        d > kScoreWidth ? score_full_sized<T, head.value, true> : score_full_sized<T, head.value, false>;
    sized(tile.x, tile.vectors, d, mean, u, offset, kept, score);
  });
}

// white = (x − mean) U.
template <class T>
void whiten(const Tile<T>& tile, size_t d, const T* mean, const T* u, Vec<T>* kept, Column<T>* white) {
  with_size<kScoreWidth>(head_size(d, kScoreWidth), [&](auto head) {
    for (size_t v = 0; v < tile.vectors; v += kGroup) {
      multiply_group<T, head.value, true>(tile.x, v, d, mean, u, kept,
                                          [&](size_t j, size_t g, Vec<T> z) { white[j].v[v + g] = z; });
    }
  });
}

template <class T, bool Scaled, size_t N, class Sink>
INLINE void distance_block(const Column<T>* x, size_t v, size_t d, size_t first, const T* means,
                           const T* scales, Sink sink) {
  Vec<T> squares[N][kGroup] = {}, cell[kGroup];
  for (size_t j = 0; j < d; ++j) {
    UNROLLED for (size_t g = 0; g < kGroup; ++g) cell[g] = in_register(x[j].v[v + g]);
    UNROLLED for (size_t c = 0; c < N; ++c) {
      UNROLLED for (size_t g = 0; g < kGroup; ++g) {
        Vec<T> z = cell[g] - means[(first + c) * d + j];
        if constexpr (Scaled) z *= scales[(first + c) * d + j];
        squares[c][g] += z * z;
      }
    }
  }
  UNROLLED for (size_t c = 0; c < N; ++c) {
    UNROLLED for (size_t g = 0; g < kGroup; ++g) sink(first + c, g, squares[c][g]);
  }
}

// Gives sink(component, g, squared distance) for one group, in order of component.
template <class T, bool Scaled, class Sink>
INLINE void distances(const Column<T>* x, size_t v, size_t d, size_t k, const T* means, const T* scales,
                      Sink sink) {
  constexpr size_t together = kManyRegisters ? 4 : 2;
  size_t c = 0;
  for (; c + together <= k; c += together)
    distance_block<T, Scaled, together>(x, v, d, c, means, scales, sink);
  for (; c < k; ++c) distance_block<T, Scaled, 1>(x, v, d, c, means, scales, sink);
}

// scores[c] = offsets[c] − ½‖(x − means[c]) ⊙ scales[c]‖², for k components.
template <class T, bool Scaled>
void score_diagonal(const Column<T>* __restrict x, size_t vectors, size_t d, size_t k,
                    const T* __restrict means, const T* __restrict scales, const T* __restrict offsets,
                    Column<T>* __restrict scores) {
  for (size_t v = 0; v < vectors; v += kGroup) {
    distances<T, Scaled>(x, v, d, k, means, scales, [&](size_t c, size_t g, Vec<T> squares) {
      scores[c].v[v + g] = squares * T(-0.5) + offsets[c];
    });
  }
}

// As normalise, for two components. The likelier needs no exponential.
template <class T>
size_t normalise_pair(Column<T>* __restrict scores, const Tile<T>& tile, T cutoff, Column<T>* __restrict top,
                      Column<T>* __restrict sum) {
  const size_t vectors = tile.vectors;
  const Vec<T> none = splat<T>(-kInfinity);  // which NaN becomes too
  Vec<T>*first = scores[0].v, *second = scores[1].v;
  for (size_t v = 0; v < vectors; v += kGroup) {
    Vec<T> odds[kGroup];
    UNROLLED for (size_t g = 0; g < kGroup; ++g) {
      const Vec<T> a = first[v + g] = greater(first[v + g], none),
                   b = second[v + g] = greater(second[v + g], none);
      odds[g] = lesser(a, b) - (top->v[v + g] = greater(a, b));
    }
    exp_in_place(odds, cutoff);
    UNROLLED for (size_t g = 0; g < kGroup; ++g) sum->v[v + g] = odds[g];
  }
  IntVec<T> alive{};
  for (size_t v = 0; v < vectors; ++v) {
    const Vec<T> odds = sum->v[v];
    sum->v[v] = odds + 1;
    const Vec<T> larger = top->v[v] > none ? tile.weight->v[v] / (odds + 1) : Vec<T>{},
                 smaller = odds * larger;
    const auto leads = first[v] > second[v];
    first[v] = leads ? larger : smaller, second[v] = leads ? smaller : larger;
    alive -= odds > 0;
  }
  size_t count = vectors * kLanes<T>;
  for (size_t lane = 0; lane < kLanes<T>; ++lane) count += alive[lane];
  return count;
}

// Turns scores into weight × responsibility. A row's log density is top + log(sum).
// Returns how many responsibilities are above exp(cutoff) times their row's largest; the rest become 0.
template <class T>
size_t normalise(Column<T>* __restrict scores, size_t k, const Tile<T>& tile, T cutoff,
                 Column<T>* __restrict top, Column<T>* __restrict sum) {
  if (k == 2) return normalise_pair(scores, tile, cutoff, top, sum);
  IntVec<T> alive{};
  for (size_t v = 0, vectors = tile.vectors; v < vectors; v += kGroup) {
    Vec<T> best[kGroup], total[kGroup] = {}, share[kGroup];
    UNROLLED for (size_t g = 0; g < kGroup; ++g) best[g] = splat<T>(-kInfinity);
    for (size_t c = 0; c < k; ++c) {
      UNROLLED for (size_t g = 0; g < kGroup; ++g) best[g] = greater(scores[c].v[v + g], best[g]);
    }
    for (size_t c = 0; c < k; ++c) {
      UNROLLED for (size_t g = 0; g < kGroup; ++g) share[g] = scores[c].v[v + g] - best[g];
      alive -= share[0] > cutoff;  // one vector of the group is sample enough
      // Among many distinct clusters, most have no row of the group.
      Vec<T> nearest = share[0];
      UNROLLED for (size_t g = 1; g < kGroup; ++g) nearest = greater(share[g], nearest);
      if (k >= kManyComponents && !nonzero_lanes<T>(nearest <= cutoff ? Vec<T>{} : splat<T>(1))) {
        UNROLLED for (size_t g = 0; g < kGroup; ++g) scores[c].v[v + g] = Vec<T>{};
        continue;
      }
      exp_in_place(share, cutoff);
      UNROLLED for (size_t g = 0; g < kGroup; ++g) {
        total[g] += share[g];
        scores[c].v[v + g] = share[g];
      }
    }
    UNROLLED for (size_t g = 0; g < kGroup; ++g) {
      top->v[v + g] = best[g];
      sum->v[v + g] = total[g] = greater(total[g], splat<T>(1));  // 0 where every score overflowed
      share[g] = tile.weight->v[v + g] / total[g];
    }
    for (size_t c = 0; c < k; ++c) {
      UNROLLED for (size_t g = 0; g < kGroup; ++g) scores[c].v[v + g] *= share[g];
    }
  }
  size_t count = 0;
  for (size_t lane = 0; lane < kLanes<T>; ++lane) count += alive[lane];
  return count * kGroup;
}

}  // namespace
}  // namespace gaussmix
