// Rows with measurement error (Bovy, Hogg and Roweis 2011). Each pair of a row and a component has its
// own covariance T = Σ + E, so a lane holds a whole matrix, and a tile is one group of vectors.
//
// With w = T⁻¹(x − μ), the error-free row has mean μ + Σ w and covariance Σ − Σ T⁻¹ Σ. The pass adds up only
// w and w wᵀ − T⁻¹, and Σ is multiplied in at the end. A gap is a row and column of zeros in T⁻¹.
#pragma once

#include "gaps.hpp"

namespace gaussmix {
namespace {

// Up to so many columns, the loops over a matrix are unrolled.
constexpr size_t kUnrolledColumns = 4;

// The place of a cell in a packed lower triangle.
INLINE size_t lower(size_t i, size_t j) { return i < j ? j * (j + 1) / 2 + i : i * (i + 1) / 2 + j; }

struct ErrorTables {
  size_t k, d;     // no components if the pass has no errors
  bool diagonal;   // whether every T is
  size_t entries;  // of a packed matrix
  double *offsets, *means, *covs, *least, *work;

  // A partition's moments are those of the rows as they were measured.
  void lay_out(Arena& arena, const Model& model, size_t present) {
    k = model.error_width && !model.labels ? present : 0, d = k ? model.d : 0;
    diagonal = model.form == Form::diagonal && model.error_width == d;
    entries = diagonal ? d : d * (d + 1) / 2;
    offsets = arena.take<double>(k);
    means = arena.take<double>(k * d);
    covs = arena.take<double>(k * entries);
    least = arena.take<double>(k * d);
    work = arena.take<double>(diagonal ? 0 : d * d);
  }

  size_t place(size_t i, size_t j) const { return diagonal ? i : lower(i, j); }
  // Column i has entries in rows first(i) up to last(i), exclusive.
  size_t first(size_t i) const { return diagonal ? i : 0; }
  size_t last(size_t i) const { return diagonal ? i + 1 : d; }
  // A component's sums are vectors: the count, w, and w wᵀ − T⁻¹.
  size_t span() const { return (1 + d + entries) * kBand; }

  void fill(const Model& model, const size_t* index) {
    for (size_t c = 0; c < k; ++c) {
      const bool flat = model.form == Form::diagonal;
      const double* u = model.factors + index[c] * (flat ? d : model.form == Form::tied ? 0 : d * d);
      double* cov = covs + c * entries;
      offsets[c] = model.log_weights[index[c]];
      for (size_t i = 0; i < entries; ++i) cov[i] = 0;
      for (size_t j = 0; j < d; ++j) {
        const double sd = 1 / u[flat ? j : j * d + j];
        means[c * d + j] = model.means[index[c] * d + j];
        cov[place(j, j)] = least[c * d + j] = sd * sd;
      }
      if (!flat) invert(u, cov);
    }
  }

  // Adds one component's sums to its statistics, of whose scatter only the lower triangle is kept.
  double unpack(const double* sums, size_t c, const double* centre, bool flat, double* moment,
                double* scatter) const {
    const auto total = [&](size_t i) { return sum_lanes<double>(load<Doubles>(sums + i * kBand)); };
    const double count = total(0), *cov = covs + c * entries, *mean = means + c * d;
    for (size_t i = 0; i < d; ++i) {
      moment[i] = 0;
      for (size_t l = first(i); l < last(i); ++l) moment[i] += cov[place(i, l)] * total(1 + l);
    }
    for (size_t i = 0; !diagonal && i < entries; ++i) work[i] = total(1 + d + i);
    for (size_t i = 0; i < d; ++i) {
      double* row = flat ? scatter : scatter + i * d;
      for (size_t l = first(i); l < last(i); ++l) {
        double product = diagonal ? cov[i] * total(1 + d + i) : 0;
        for (size_t m = 0; !diagonal && m < d; ++m) product += cov[lower(i, m)] * work[lower(m, l)];
        for (size_t j = flat ? i : 0; j <= i; ++j) row[j] += (product + count * (l == i)) * cov[place(l, j)];
      }
      for (size_t j = flat ? i : 0; j <= i; ++j) {
        const double along = mean[i] - centre[i], across = mean[j] - centre[j];
        row[j] += moment[i] * across + along * (moment[j] + count * across);
      }
    }
    for (size_t i = 0; i < d; ++i) moment[i] += count * (mean[i] - centre[i]);
    return count;
  }

 private:
  // Σ = Rᵀ R, where R = U⁻¹.
  void invert(const double* u, double* cov) {
    for (size_t j = 0; j < d; ++j) {
      double* column = work + j * d;
      for (size_t i = j + 1; i-- > 0;) {
        double rest = i == j;
        for (size_t l = i + 1; l <= j; ++l) rest -= u[i * d + l] * column[l];
        column[i] = rest / u[i * d + i];
      }
      for (size_t i = 0; i <= j; ++i) {
        double product = 0;
        for (size_t l = 0; l <= i; ++l) product += work[i * d + l] * column[l];
        cov[lower(i, j)] = product;
      }
    }
  }
};

class Errors {
 public:
  Errors(Arena& arena, const ErrorTables& tables)
      : t(tables),
        d(t.d),
        size(d + t.entries),
        seen(arena.take<Doubles>(kGroup * d)),
        errors(arena.take<Doubles>(kGroup * t.entries)),
        solved(arena.take<Doubles>(kGroup * t.k * size)),
        pivot_column(arena.take<Doubles>(d)) {}

  // A gap's errors, and those of a row without weight, may hold anything.
  void read(const Rows& rows, const Tile<double>& tile) {
    const bool matrices = rows.error_width != d;
    for (size_t v = 0; v < kGroup; ++v) {
      Doubles *has = seen + v * d, *own = errors + v * t.entries;
      const double* from[kBand];
      for (size_t lane = 0; lane < kBand; ++lane)
        from[lane] = rows.errors + (tile.begin + lesser(v * kBand + lane, tile.rows - 1)) * rows.error_width;
      for (size_t i = 0; i < d; ++i) {
        const Doubles x = tile.x[i].v[v], counts = tile.weight->v[v] > 0 ? splat(1.0) : Doubles{};
        has[i] = x == x ? counts : Doubles{};
        for (size_t j = t.first(i); j <= i; ++j) {
          double cells[kBand] = {};
          for (size_t lane = 0; (matrices || i == j) && lane < kBand; ++lane)
            cells[lane] = from[lane][matrices ? i * d + j : i];
          own[t.place(i, j)] = has[i] * has[j] > 0 ? load<Doubles>(cells) : Doubles{};
        }
      }
    }
  }

  bool is_empty(size_t row) const {
    for (size_t j = 0; j < d; ++j) {
      if (seen[row / kBand * d + j][row % kBand] > 0) return false;
    }
    return true;
  }

  void score(const Tile<double>& tile, Column<double>* scores) {
    sized([&](auto fixed) {
      for (size_t c = 0; c < t.k; ++c) {
        for (size_t v = 0; v < kGroup; ++v) scores[c].v[v] = t.offsets[c] + solve<fixed.value>(tile, c, v);
      }
    });
  }

  void add(const Column<double>* shares, double* sums) const {
    sized([&](auto fixed) {
      const size_t n = fixed.value ? fixed.value : d;
      for (size_t c = 0; c < t.k; ++c) {
        double* out = sums + c * t.span();
        const auto add_up = [&](auto term) {
          Doubles total = load<Doubles>(out);
          UNROLLED for (size_t v = 0; v < kGroup; ++v) total += shares[c].v[v] * term(solution(c, v));
          store(out, total), out += kBand;
        };
        add_up([](const Doubles*) { return 1.0; });
        for (size_t i = 0; i < n; ++i) add_up([&](const Doubles* w) { return w[i]; });
        for (size_t i = 0, next = n; i < n; ++i) {
          for (size_t j = fixed.value ? 0 : t.first(i); j <= i; ++j, ++next)
            add_up([&](const Doubles* w) { return w[i] * w[j] + w[next]; });
        }
      }
    });
  }

  // Writes the mean and variance of each cell's error-free value.
  void denoise(const Tile<double>& tile, const Column<double>* shares, double* means,
               double* variances) const {
    for (size_t v = 0; v * kBand < tile.rows; ++v) {
      for (size_t j = 0; j < d; ++j) {
        Doubles mean{}, squares{}, total{};
        for (size_t c = 0; c < t.k; ++c) {
          const Cell own = cell(tile, c, v, j);
          const Doubles share = shares[c].v[v], apart = own.mean - mean, before = total;
          total += share;
          const Doubles part = share > 0 ? share / total : Doubles{};
          mean = share > 0 ? mean + part * apart : mean;
          squares = share > 0 ? squares + share * own.variance + before * part * apart * apart : squares;
        }
        for (size_t lane = 0, row = v * kBand; lane < kBand && row < tile.rows; ++lane, ++row)
          means[row * d + j] = mean[lane], variances[row * d + j] = squares[lane];
      }
    }
  }

 private:
  struct Cell {
    Doubles mean, variance;
  };

  const ErrorTables& t;
  const size_t d, size;
  Doubles *seen, *errors;  // seen is 1 or 0
  Doubles* solved;         // for each component and vector: w, and then −T⁻¹
  Doubles* pivot_column;

  Doubles* solution(size_t c, size_t v) const { return solved + (c * kGroup + v) * size; }

  // Calls body(Size<d>) for a small dense matrix, and else body(Size<0>).
  template <class Body>
  INLINE void sized(Body body) const {
    if (t.diagonal || d > kUnrolledColumns) return body(Size<0>{});
    with_size<kUnrolledColumns>(d, body);
  }

  // Sweeps each pivot of T in turn, and returns the log density.
  template <size_t Fixed>
  INLINE Doubles solve(const Tile<double>& tile, size_t c, size_t v) {
    const size_t n = Fixed ? Fixed : d;
    const bool diagonal = !Fixed && t.diagonal;
    Doubles held[Fixed + 1];
    Doubles* __restrict w = solution(c, v), * __restrict a = w + n, *column = Fixed ? held : pivot_column;
    const Doubles *has = seen + v * n, *error = errors + v * t.entries;
    const double* cov = t.covs + c * t.entries;
    for (size_t i = 0, next = 0; i < n; ++i) {
      w[i] = has[i] > 0 ? tile.x[i].v[v] - t.means[c * n + i] : Doubles{};
      for (size_t j = diagonal ? i : 0; j <= i; ++j, ++next)
        a[next] = has[i] * has[j] * cov[next] + error[next];
    }
    Doubles twice{};
    const auto sweep = [&](size_t j) __attribute__((always_inline)) {
      // Neither errors nor gaps can take a pivot below that of Σ, but rounding could.
      Doubles& corner = a[diagonal ? j : lower(j, j)];
      const Doubles pivot = has[j] > 0 ? greater(corner, splat(t.least[c * n + j])) : splat(1.0);
      const Doubles inverse = has[j] / pivot, rest = w[j];
      twice += rest * inverse * rest + log_of<double>(pivot) + has[j] * (2 * kHalfLog2Pi);
      for (size_t i = 0; !diagonal && i < n; ++i) column[i] = a[lower(i, j)];
      for (size_t i = 0; !diagonal && i < n; ++i) {
        const Doubles ratio = column[i] * inverse;
        for (size_t l = 0; l <= i; ++l) a[lower(i, l)] -= ratio * column[l];
        w[i] -= ratio * rest;
      }
      for (size_t i = 0; !diagonal && i < n; ++i) a[lower(i, j)] = column[i] * inverse;
      corner = -inverse, w[j] = rest * inverse;
    };
    if constexpr (Fixed > 0) {
      UNROLLED for (size_t j = 0; j < Fixed; ++j) sweep(j);
    } else {
      for (size_t j = 0; j < n; ++j) sweep(j);
    }
    return twice * -0.5;
  }

  // Equally, the mean is x − E w and the covariance E − E T⁻¹ E. The smaller of E and Σ cancels less.
  Cell cell(const Tile<double>& tile, size_t c, size_t v, size_t j) const {
    const Doubles *w = solution(c, v), *error = errors + v * t.entries;
    const double* cov = t.covs + c * t.entries;
    const auto precise = (seen[v * d + j] > 0) & (error[t.place(j, j)] < cov[t.place(j, j)]);
    const auto entry = [&](size_t i) { return precise ? -error[t.place(j, i)] : splat(cov[t.place(j, i)]); };
    Cell own{precise ? tile.x[j].v[v] : splat(t.means[c * d + j]), precise ? -entry(j) : entry(j)};
    for (size_t i = t.first(j); i < t.last(j); ++i) {
      Doubles product{};
      for (size_t l = t.first(j); l < t.last(j); ++l) product += w[d + t.place(i, l)] * entry(l);
      own.mean += entry(i) * w[i], own.variance += entry(i) * product;
    }
    return {own.mean, greater(own.variance, Doubles{})};
  }
};

}  // namespace
}  // namespace gaussmix
