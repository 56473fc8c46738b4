// Weighted sums of a tile's deviations from a centre. Sums lie in the order in which they are made;
// each add_ function has a read_ twin that walks the same order.
#pragma once

#include "tile.hpp"

namespace gaussmix {
namespace {

constexpr size_t kScatterWidth = kManyRegisters ? 4 : 3;
constexpr size_t kSquaresWidth = kManyRegisters ? 8 : 4;

INLINE size_t scatter_size(size_t d) { return 1 + d + d * (d + 1) / 2; }
INLINE size_t squares_size(size_t d, bool squares) { return 1 + d + (squares ? d : 0); }

// A panel of N columns: first moments, its own triangle, and for the head panel the count.
// With Keep, it leaves deviations and weighted deviations for the blocks off the diagonal.
template <class T, size_t N, bool Head, bool Keep>
double* add_triangle(const Column<T>* __restrict x, const Column<T>* __restrict share, size_t vectors,
                     const T* __restrict centre, Column<T>* __restrict deviations,
                     Column<T>* __restrict weighted, double* out) {
  constexpr size_t count = N + N * (N + 1) / 2 + Head;
  Vec<T> sums[count] = {}, deviation[N];
  for (size_t v = 0; v < vectors; ++v) {
    const Vec<T> r = in_register(share->v[v]);
    size_t next = N;
    UNROLLED for (size_t i = 0; i < N; ++i) {
      deviation[i] = x[i].v[v] - centre[i];
      const Vec<T> product = in_register(r * deviation[i]);
      if constexpr (Keep) deviations[i].v[v] = deviation[i];
      if constexpr (!Head) weighted[i].v[v] = product;
      sums[i] += product;
      UNROLLED for (size_t j = 0; j <= i; ++j) sums[next++] += product * deviation[j];
    }
    if constexpr (Head) sums[count - 1] += r;
  }
  fold<T>(sums, out);
  return out + count;
}

template <class T, size_t N>
double* add_rectangle(const Column<T>* weighted, const Column<T>* deviations, size_t vectors, double* out) {
  Vec<T> sums[kScatterWidth * N] = {}, deviation[N];
  for (size_t v = 0; v < vectors; ++v) {
    UNROLLED for (size_t j = 0; j < N; ++j) deviation[j] = in_register(deviations[j].v[v]);
    UNROLLED for (size_t i = 0; i < kScatterWidth; ++i) {
      const Vec<T> product = in_register(weighted[i].v[v]);
      UNROLLED for (size_t j = 0; j < N; ++j) sums[i * N + j] += product * deviation[j];
    }
  }
  fold<T>(sums, out);
  return out + kScatterWidth * N;
}

// Adds the count, first moment and scatter. `work` holds d + kScatterWidth columns.
template <class T>
void add_scatter(const Column<T>* x, const Column<T>* share, size_t vectors, size_t d, const T* centre,
                 Column<T>* work, double* out) {
  constexpr size_t width = kScatterWidth;
  Column<T>*weighted = work, *deviations = work + width;
  with_size<width>(head_size(d, width), [&](auto head) {
    const auto first =
        d > width ? add_triangle<T, head.value, true, true> : add_triangle<T, head.value, true, false>;
    out = first(x, share, vectors, centre, deviations, weighted, out);
    for (size_t i = head.value; i < d; i += width) {
      const auto next =
          i + width < d ? add_triangle<T, width, false, true> : add_triangle<T, width, false, false>;
      out = next(x + i, share, vectors, centre + i, deviations + i, weighted, out);
      out = add_rectangle<T, head.value>(weighted, deviations, vectors, out);
      for (size_t j = head.value; j < i; j += width) {
        out = add_rectangle<T, width>(weighted, deviations + j, vectors, out);
      }
    }
  });
}

// Writes the first moment, adds into the lower triangle of the scatter, and returns the count.
inline double read_scatter(const double* sums, size_t d, double* first, double* scatter) {
  const size_t head = head_size(d, kScatterWidth);
  double count = 0;
  for (size_t start = 0, end = head; start < d; start = end, end += kScatterWidth) {
    for (size_t i = start; i < end; ++i, ++sums) {
      if (first) first[i] = *sums;
    }
    for (size_t i = start; i < end; ++i) {
      for (size_t j = start; j <= i; ++j) scatter[i * d + j] += *sums++;
    }
    if (start == 0) count = *sums++;
    for (size_t left = 0, right = head; left < start; left = right, right += kScatterWidth) {
      for (size_t i = start; i < end; ++i) {
        for (size_t j = left; j < right; ++j) scatter[i * d + j] += *sums++;
      }
    }
  }
  return count;
}

template <class T, size_t N, bool Squares, bool Head>
void add_panel(const Column<T>* __restrict x, const Column<T>* __restrict share, size_t vectors,
               const T* __restrict centre, double* out) {
  constexpr size_t count = N * (1 + Squares) + Head;
  Vec<T> sums[count] = {};
  for (size_t v = 0; v < vectors; ++v) {
    const Vec<T> r = in_register(share->v[v]);
    UNROLLED for (size_t i = 0; i < N; ++i) {
      const Vec<T> deviation = x[i].v[v] - centre[i], product = r * deviation;
      sums[i] += product;
      if constexpr (Squares) sums[N + i] += product * deviation;
    }
    if constexpr (Head) sums[count - 1] += r;
  }
  fold<T>(sums, out);
}

// Adds the count, first moment and, with Squares, the scatter's diagonal, for k components `span` apart.
// Components are the inner loop, so that a panel of the tile stays in the nearest cache.
template <class T, bool Squares>
void add_squares(const Column<T>* x, const Column<T>* shares, size_t vectors, size_t d, size_t k,
                 const T* centres, size_t span, double* out) {
  for (size_t c = 0; d == 0 && c < k; ++c) {
    Vec<T> count{};
    for (size_t v = 0; v < vectors; ++v) count += shares[c].v[v];
    out[c * span] += sum_lanes<T>(count);
  }
  if (d == 0) return;
  const size_t first = head_size(d, kSquaresWidth);
  with_size<kSquaresWidth>(first, [&](auto head) {
    for (size_t c = 0; c < k; ++c) {
      add_panel<T, head.value, Squares, true>(x, shares + c, vectors, centres + c * d, out + c * span);
    }
  });
  for (size_t i = first; i < d; i += kSquaresWidth) {
    double* panel = out + squares_size(i, Squares);
    for (size_t c = 0; c < k; ++c) {
      add_panel<T, kSquaresWidth, Squares, false>(x + i, shares + c, vectors, centres + c * d + i,
                                                  panel + c * span);
    }
  }
}

// Writes the first moment and, if they were taken, the squares. Returns the count.
inline double read_squares(const double* sums, size_t d, double* first, double* squares) {
  double count = d ? 0 : *sums;
  for (size_t start = 0, end = head_size(d, kSquaresWidth); start < d; start = end, end += kSquaresWidth) {
    for (size_t i = start; i < end; ++i) first[i] = *sums++;
    for (size_t i = start; squares && i < end; ++i) squares[i] = *sums++;
    if (start == 0) count = *sums++;
  }
  return count;
}

// Lists the rows whose share is not zero, and returns how many there are.
template <class T>
size_t list_members(const Column<T>* share, size_t vectors, uint16_t* members) {
  constexpr size_t per_word = 64 / kLanes<T>;
  size_t count = 0;
  for (size_t v = 0; v < vectors; v += per_word) {
    uint64_t bits = 0;
    for (size_t i = 0; i < lesser(per_word, vectors - v); ++i) {
      bits |= nonzero_lanes<T>(share->v[v + i]) << (i * kLanes<T>);
    }
    for (; bits; bits &= bits - 1) members[count++] = uint16_t(v * kLanes<T> + __builtin_ctzll(bits));
  }
  return count;
}

// Copies the listed rows into a shorter tile, with their shares in column d. Returns its vectors.
template <class T>
size_t compact(const Column<T>* x, const Column<T>* share, size_t d, uint16_t* members, size_t count,
               Column<T>* to) {
  const size_t vectors = divide_up(count, kLanes<T>);
  for (size_t i = count; i < vectors * kLanes<T>; ++i) members[i] = members[0];
  for (size_t v = 0; v < vectors; ++v) {
    const uint16_t* rows = members + v * kLanes<T>;
    [&]<size_t... Lane>(Indices<Lane...>) {
      for (size_t j = 0; j < d; ++j) to[j].v[v] = Vec<T>{x[j].at[rows[Lane]]...};
      to[d].v[v] = Vec<T>{(v * kLanes<T> + Lane < count ? share->at[rows[Lane]] : T(0))...};
    }(CountTo<kLanes<T>>{});
  }
  return vectors;
}

}  // namespace
}  // namespace gaussmix
