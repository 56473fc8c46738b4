// Rows with gaps. Here lanes run across components, which all see the same pattern of gaps in a row,
// so the cost does not depend on how many patterns there are.
//
// Each gap is filled with its conditional mean, μm − Λmm⁻¹ Λmo (xo − μo). The row is then scored as a
// complete one, and corrected by (m/2) log 2π − ½ log|Λmm|; the scatter gains Λmm⁻¹.
#pragma once

#include "tile.hpp"

namespace gaussmix {
namespace {

using Doubles = Vec<double>;
constexpr size_t kBand = kLanes<double>;  // components side by side in a vector

// The model again, band by band.
struct GapTables {
  size_t d, k, bands;
  bool diagonal;
  Doubles *means, *variances, *corrections;  // bands × d: μa, 1/Λaa, ½ log 2π − ½ log Λaa
  Doubles* precisions;                       // bands × d × d
  double* log_weights;

  void lay_out(Arena& arena, const Model& model, size_t present) {
    d = model.d, k = present, bands = divide_up(k, kBand), diagonal = model.form == Form::diagonal;
    means = arena.take<Doubles>(bands * d);
    variances = arena.take<Doubles>(bands * d);
    corrections = arena.take<Doubles>(bands * d);
    precisions = arena.take<Doubles>(diagonal ? 0 : bands * d * d);
    log_weights = arena.take<double>(k);
  }

  size_t block_size() const { return diagonal ? d : d * d; }

  void fill(const Model& model, const size_t* index) {
    for (size_t slot = 0; slot < bands * kBand; ++slot) {
      const size_t c = index[lesser(slot, k - 1)], band = slot / kBand, lane = slot % kBand;
      const double* u = model.factors + (model.form == Form::tied ? 0 : c * block_size());
      if (slot < k) log_weights[slot] = model.log_weights[c];
      for (size_t a = 0; a < d; ++a) {
        double entry = diagonal ? u[a] * u[a] : 0;
        for (size_t b = 0; !diagonal && b <= a; ++b) {
          entry = 0;
          for (size_t j = a; j < d; ++j) entry += u[a * d + j] * u[b * d + j];
          precisions[(band * d + a) * d + b][lane] = precisions[(band * d + b) * d + a][lane] = entry;
        }
        means[band * d + a][lane] = model.means[c * d + a];
        variances[band * d + a][lane] = 1 / entry;
        corrections[band * d + a][lane] = kHalfLog2Pi - 0.5 * __builtin_log(entry);
      }
    }
  }
};

struct GapRow {
  uint32_t row, m, first_cell;
};

// The gaps of one tile.
class Gaps {
 public:
  Gaps(Arena& arena, const GapTables& tables, size_t tile_rows)
      : t(tables),
        listed(arena.take<GapRow>(tile_rows)),
        counts(arena.take<uint32_t>(tile_rows)),
        columns(arena.take<uint32_t>(tile_rows * t.d)),
        places(arena.take<uint32_t>(tile_rows * t.d)),
        fills(arena.take<Doubles>(tile_rows * t.d * t.bands)),
        corrections(arena.take<Doubles>(tile_rows * t.bands)),
        deviations(arena.take<Doubles>(t.d)),
        solution(arena.take<Doubles>(t.d)),
        matrix(arena.take<Doubles>(t.diagonal ? 0 : t.d * t.d)) {}

  void clear() { n_rows = n_cells = 0; }
  bool any() const { return n_rows > 0; }

  // Lists the tile's gaps, and works out every component's fills and corrections.
  void find(const Tile<double>& tile) {
    list(tile);
    each_row([&](auto size, size_t i) {
      for (size_t band = 0; band < t.bands; ++band) condition<size.value>(tile, i, band);
    });
  }

  // Writes component c's conditional means into the tile.
  void patch(const Tile<double>& tile, size_t c) const {
    double* cells = tile.x->at;
    const double* from = reinterpret_cast<const double*>(fills) + c;
    for (size_t cell = 0; cell < n_cells; ++cell) cells[places[cell]] = from[cell * t.bands * kBand];
  }

  void correct(Column<double>* score, size_t c) const {
    const double* from = reinterpret_cast<const double*>(corrections) + c;
    for (size_t i = 0; i < n_rows; ++i) {
      double& value = score->at[listed[i].row];
      value = listed[i].m == t.d ? t.log_weights[c] : value + from[i * t.bands * kBand];
    }
  }

  // Calls body(row, its gaps' columns, their number) for each row that has any.
  template <class Body>
  INLINE void each_listed(Body body) const {
    for (size_t i = 0; i < n_rows; ++i) body(listed[i].row, columns + listed[i].first_cell, listed[i].m);
  }

  // Calls body(row) for each row that is all gaps.
  template <class Body>
  INLINE void each_empty_row(Body body) const {
    for (size_t i = 0; i < n_rows; ++i) {
      if (listed[i].m == t.d) body(listed[i].row);
    }
  }

  // Adds share × Λmm⁻¹ into the lower triangles of bands × block_size() vectors.
  void add_covariances(const Column<double>* shares, double* sums) {
    each_row([&](auto size, size_t i) {
      const uint32_t* gap = columns + listed[i].first_cell;
      for (size_t band = 0; band < t.bands; ++band) {
        const Doubles share = shares_of(shares, i, band);
        double* block = sums + band * t.block_size() * kBand;
        covariance<size.value>(i, band, [&](size_t a, size_t b, Doubles entry) {
          double* to = block + (t.diagonal ? gap[a] : gap[a] * t.d + gap[b]) * kBand;
          store(to, load<Doubles>(to) + share * entry);
        });
      }
    });
  }

  // Writes each gap's mean and variance over all components into row-major arrays.
  void impute(const Column<double>* shares, size_t rows, double* filled, double* variances) {
    each_row([&](auto size, size_t i) {
      const size_t row = listed[i].row, m = listed[i].m, first = listed[i].first_cell;
      if (row >= rows) return;  // padding
      double *mean = filled + row * t.d, *variance = variances + row * t.d;
      const uint32_t* gap = columns + first;
      const Doubles* fill = fills + first * t.bands;
      for (size_t a = 0; a < m; ++a) mean[gap[a]] = 0;
      for (size_t band = 0; band < t.bands; ++band) {
        const Doubles share = shares_of(shares, i, band);
        for (size_t a = 0; a < m; ++a) mean[gap[a]] += sum_lanes<double>(share * fill[a * t.bands + band]);
      }
      for (size_t band = 0; band < t.bands; ++band) {
        const Doubles share = shares_of(shares, i, band);
        covariance<size.value>(i, band, [&](size_t a, size_t b, Doubles entry) {
          const Doubles apart = fill[a * t.bands + band] - mean[gap[a]];
          if (a == b) variance[gap[a]] += sum_lanes<double>(share * (entry + apart * apart));
        });
      }
    });
  }

 private:
  static constexpr size_t kUnrolled = 4;  // more gaps than this take loops of run-time length

  const GapTables& t;
  GapRow* listed;  // in order of m, up to kUnrolled
  uint32_t *counts, *columns, *places;
  Doubles *fills, *corrections, *deviations, *solution, *matrix;
  size_t n_rows = 0, n_cells = 0;

  void list(const Tile<double>& tile) {
    const size_t padded = tile.vectors * kBand;
    for (size_t v = 0; v < tile.vectors; ++v) {
      IntVec<double> count{};
      for (size_t j = 0; j < t.d; ++j) count -= tile.x[j].v[v] != tile.x[j].v[v];
      for (size_t lane = 0; lane < kBand; ++lane) counts[v * kBand + lane] = uint32_t(count[lane]);
    }
    clear();
    for (size_t size = 1; size <= kUnrolled + 1; ++size) {
      for (uint32_t row = 0; row < padded && n_rows < padded; ++row) {
        listed[n_rows] = {row, counts[row], uint32_t(n_cells)};
        const bool belongs = lesser<size_t>(counts[row], kUnrolled + 1) == size;
        n_rows += belongs;
        n_cells += belongs ? counts[row] : 0;
      }
    }
    uint32_t* next_cell = counts;
    for (size_t i = 0; i < n_rows; ++i) next_cell[listed[i].row] = listed[i].first_cell;
    for (uint32_t j = 0; j < t.d; ++j) {
      for (size_t v = 0; v < tile.vectors; v += 64 / kBand) {
        uint64_t bits = 0;
        for (size_t i = 0; i < lesser(64 / kBand, tile.vectors - v); ++i) {
          const Doubles cells = tile.x[j].v[v + i];
          bits |= nonzero_lanes<double>(cells == cells ? Doubles{} : cells) << (i * kBand);
        }
        for (; bits; bits &= bits - 1) {
          const size_t row = v * kBand + __builtin_ctzll(bits), cell = next_cell[row]++;
          columns[cell] = j;
          places[cell] = uint32_t(j * kStride * kBand + row);
        }
      }
    }
  }

  // Calls body(Size<m>, i) for each listed row, with Size<0> for many gaps.
  template <class Body>
  INLINE void each_row(Body body) {
    for (size_t i = 0; i < n_rows; ++i) {
      if (listed[i].m > kUnrolled)
        body(Size<0>{}, i);
      else
        with_size<kUnrolled>(listed[i].m, [&](auto size) { body(size, i); });
    }
  }

  INLINE Doubles shares_of(const Column<double>* shares, size_t i, size_t band) const {
    const size_t first = band * kBand, row = listed[i].row;
    return [&]<size_t... Lane>(Indices<Lane...>) {
      return Doubles{(first + Lane < t.k ? shares[first + Lane].at[row] : 0.0)...};
    }(CountTo<kBand>{});
  }

  // Λmm = L D Lᵀ: leaves L below the diagonal and 1/D on it. With Log, returns log(|Λmm| / Π Λaa).
  template <bool Log>
  INLINE Doubles factor(const uint32_t* gap, size_t m, size_t band, Doubles* __restrict l,
                        Doubles* __restrict work) const {
    Doubles product = splat(1.0), log_ratio{};
    for (size_t a = 0; a < m; ++a) {
      const Doubles* precision = t.precisions + (band * t.d + gap[a]) * t.d;
      const Doubles variance = t.variances[band * t.d + gap[a]];
      Doubles pivot = precision[gap[a]];
      for (size_t b = 0; b < a; ++b) {
        Doubles entry = precision[gap[b]];
        for (size_t j = 0; j < b; ++j) entry -= work[j] * l[b * m + j];
        work[b] = entry;
        l[a * m + b] = entry * l[b * m + b];
        pivot -= entry * l[a * m + b];
      }
      // A pivot lost to rounding makes the row's score NaN rather than wrong.
      l[a * m + a] = a == 0 ? variance : pivot > 0 ? 1 / pivot : splat(__builtin_nan(""));
      if (Log && a > 0) {
        product *= pivot * variance;
        if (a % 16 == 0 || a == m - 1) log_ratio += log_of<double>(product), product = splat(1.0);
      }
    }
    return log_ratio;
  }

  template <size_t M>
  void condition(const Tile<double>& tile, size_t i, size_t band) {
    const size_t m = M ? M : listed[i].m, d = t.d, row = listed[i].row;
    const uint32_t* gap = columns + listed[i].first_cell;
    const Doubles* mean = t.means + band * d;
    Doubles* fill = fills + listed[i].first_cell * t.bands + band;
    Doubles correction{};
    for (size_t a = 0; a < m; ++a) {
      correction += t.corrections[band * d + gap[a]];
      fill[a * t.bands] = mean[gap[a]];
    }
    if (!t.diagonal) {
      Doubles small_l[M ? M * M : 1], small_y[M ? M : 1];
      Doubles *l = M ? small_l : matrix, *y = M ? small_y : solution;
      correction -= 0.5 * factor<true>(gap, m, band, l, y);
      for (size_t j = 0; j < d; ++j) deviations[j] = tile.x[j].at[row] - mean[j];
      for (size_t a = 0; a < m; ++a) deviations[gap[a]] = Doubles{};
      for (size_t a = 0; a < m; ++a) {
        y[a] = dot(t.precisions + (band * d + gap[a]) * d, deviations, d);
        for (size_t b = 0; b < a; ++b) y[a] -= l[a * m + b] * y[b];
      }
      for (size_t a = m; a-- > 0;) {
        y[a] *= l[a * m + a];
        for (size_t b = a + 1; b < m; ++b) y[a] -= l[b * m + a] * y[b];
        fill[a * t.bands] -= y[a];
      }
    }
    corrections[i * t.bands + band] = correction;
  }

  static INLINE Doubles dot(const Doubles* a, const Doubles* b, size_t count) {
    Doubles sums[4] = {};
    size_t j = 0;
    for (; j + 4 <= count; j += 4) {
      UNROLLED for (size_t i = 0; i < 4; ++i) sums[i] += a[j + i] * b[j + i];
    }
    for (; j < count; ++j) sums[0] += a[j] * b[j];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  // Gives sink(a, b, entry) for b ≤ a of Λmm⁻¹. Factoring again is cheaper than keeping m² for every row.
  template <size_t M, class Sink>
  INLINE void covariance(size_t i, size_t band, Sink sink) {
    const size_t m = M ? M : listed[i].m;
    const uint32_t* gap = columns + listed[i].first_cell;
    if (t.diagonal) {
      for (size_t a = 0; a < m; ++a) sink(a, a, t.variances[band * t.d + gap[a]]);
      return;
    }
    Doubles small_l[M ? M * M : 1], small_y[M ? M : 1];
    Doubles *l = M ? small_l : matrix, *column = M ? small_y : solution;
    factor<false>(gap, m, band, l, column);
    // Takahashi's recurrence, from the last column back, overwrites L with the symmetric inverse.
    for (size_t b = m; b-- > 0;) {
      for (size_t a = b + 1; a < m; ++a) column[a] = l[a * m + b];
      for (size_t a = b + 1; a < m; ++a) {
        const Doubles entry = -dot(l + a * m + b + 1, column + b + 1, m - b - 1);
        l[a * m + b] = l[b * m + a] = entry;
        l[b * m + b] -= entry * column[a];
        sink(a, b, entry);
      }
      sink(b, b, l[b * m + b]);
    }
  }
};

}  // namespace
}  // namespace gaussmix
