// Rows with cells that are known only to lie in intervals, as backends/reference.py states the method. Lanes
// run across components. This stage takes such a row whole, with its gaps, and then acts as Gaps does: it
// patches the row with its expected values, corrects its score, and adds its covariance to the scatter.
#pragma once

#include "truncated.hpp"

namespace gaussmix {
namespace {

constexpr size_t kMostSweeps = 100;
constexpr double kSettled = 1e-10;  // a sweep's largest move, in standard deviations

class Intervals {
 public:
  Intervals(Arena& arena, const GapTables& tables, size_t tile_rows)
      : t(tables),
        d(tile_rows ? t.d : 0),
        room(tile_rows * lesser<size_t>(t.block_size(), 4 * d)),
        listed(arena.take<Row>(tile_rows)),
        cells(arena.take<Cell>(tile_rows * d)),
        fills(arena.take<Doubles>(tile_rows * d * t.bands)),
        corrections(arena.take<Doubles>(tile_rows * t.bands)),
        kept(arena.take<Doubles>(room * t.bands + (tile_rows ? t.block_size() : 0))),
        x(arena.take<Doubles>(d)),
        sites(arena.take<Truncated>(d)) {}

  bool any() const { return n_rows > 0; }

  // Lists the tile's rows that have an interval, hides their gaps from Gaps, and works out their moments.
  void find(const Rows& rows, const Tile<double>& tile) {
    n_rows = n_cells = 0;
    for (size_t row = 0, used = 0; row < tile.rows; ++row) {
      const double* bounds = rows.bounds + (tile.begin + row) * rows.bounds_width;
      bool rough = false;
      for (size_t s = 0; s < rows.bounds_width; s += 3) rough |= bounds[s] >= 0;
      if (!rough || tile.weight->at[row] == 0) continue;
      Row& own = listed[n_rows] = {row, n_cells, 0, 0, used};
      for (size_t j = 0; j < d; ++j) {
        const double* found = nullptr;
        for (size_t s = 0; s < rows.bounds_width; s += 3) found = bounds[s] == double(j) ? bounds + s : found;
        double& value = tile.x[j].at[row];
        if (!found && value == value) continue;
        cells[n_cells++] = {j, j * kStride * kBand + row, found ? found + 1 : nullptr};
        own.m += 1, own.bounded += found != nullptr, value = 0;
      }
      used += span(own);
      for (size_t band = 0; band < t.bands; ++band) solve(tile, n_rows, band);
      ++n_rows;
    }
  }

  void patch(const Tile<double>& tile, size_t c) const {
    const double* from = reinterpret_cast<const double*>(fills) + c;
    double* to = tile.x->at;
    for (size_t cell = 0; cell < n_cells; ++cell) to[cells[cell].place] = from[cell * t.bands * kBand];
  }

  void correct(Column<double>* score, size_t c) const {
    const double* from = reinterpret_cast<const double*>(corrections) + c;
    for (size_t i = 0; i < n_rows; ++i) score->at[listed[i].row] += from[i * t.bands * kBand];
  }

  // Adds into the sums of Gaps::add_covariances.
  void add_covariances(const Tile<double>& tile, const Column<double>* shares, double* sums) {
    each_entry(tile, shares, [&](const Row& own, size_t band, size_t a, size_t b, Doubles, Doubles part) {
      const size_t first = cells[own.first + a].column, second = cells[own.first + b].column;
      double* to = sums + (band * t.block_size() + (t.diagonal ? first : first * d + second)) * kBand;
      store(to, load<Doubles>(to) + part);
    });
  }

  // Writes each unknown cell's mean and variance over all components into row-major arrays.
  void impute(const Tile<double>& tile, const Column<double>* shares, double* filled, double* variances) {
    for (size_t i = 0; i < n_rows; ++i) {
      for (size_t cell = listed[i].first; cell < listed[i].first + listed[i].m; ++cell) {
        Doubles sum{};
        for (size_t band = 0; band < t.bands; ++band)
          sum += shares_of(shares, listed[i].row, band) * fills[cell * t.bands + band];
        const double mean = sum_lanes<double>(sum), *ends = cells[cell].ends;
        filled[listed[i].row * d + cells[cell].column] =
            ends ? lesser(greater(mean, ends[0]), ends[1]) : mean;
      }
    }
    each_entry(tile, shares,
               [&](const Row& own, size_t band, size_t a, size_t b, Doubles share, Doubles part) {
                 const size_t at = own.row * d + cells[own.first + a].column;
                 const Doubles apart = fills[(own.first + a) * t.bands + band] - filled[at];
                 if (a == b) variances[at] += sum_lanes<double>(part + share * apart * apart);
               });
  }

 private:
  struct Row {
    size_t row, first, m, bounded;  // its first unknown cell, their number, and how many have intervals
    size_t offset;                  // of its covariances in `kept`
  };
  struct Cell {
    size_t column, place;
    const double* ends;  // low and high; null for a gap
  };

  const GapTables& t;
  const size_t d, room;
  Row* listed;
  Cell* cells;
  Doubles *fills, *corrections, *kept, *x;
  Truncated* sites;
  size_t n_rows = 0, n_cells = 0;

  size_t span(const Row& own) const { return t.diagonal ? own.m : own.m * own.m; }
  bool is_kept(const Row& own) const { return own.offset + span(own) <= room; }

  // Rows that find no room share one last place, and are solved again when they are needed.
  Doubles* covariance(const Row& own, size_t band) const {
    return kept + (is_kept(own) ? own.offset * t.bands + band * span(own) : room * t.bands);
  }

  Doubles shares_of(const Column<double>* shares, size_t row, size_t band) const {
    Doubles own{};
    for (size_t c = band * kBand; c < lesser(t.k, (band + 1) * kBand); ++c)
      own[c % kBand] = shares[c].at[row];
    return own;
  }

  // Calls sink(row, band, a, b, share, share × covariance) for the unknown cells b ≤ a of each row.
  template <class Sink>
  INLINE void each_entry(const Tile<double>& tile, const Column<double>* shares, Sink sink) {
    for (size_t i = 0; i < n_rows; ++i) {
      const Row& own = listed[i];
      for (size_t band = 0; band < t.bands; ++band) {
        if (!is_kept(own)) solve(tile, i, band);
        const Doubles share = shares_of(shares, own.row, band), *cov = covariance(own, band);
        for (size_t a = 0; a < own.m; ++a) {
          for (size_t b = t.diagonal ? a : 0; b <= a; ++b)
            sink(own, band, a, b, share, share * cov[t.diagonal ? a : a * own.m + b]);
        }
      }
    }
  }

  void solve(const Tile<double>& tile, size_t i, size_t band) {
    const Row& own = listed[i];
    const Cell* cell = cells + own.first;
    Doubles *cov = covariance(own, band), correction{};
    for (size_t j = 0; !t.diagonal && j < d; ++j) x[j] = splat(tile.x[j].at[own.row]);
    // Independent cells go one at a time.
    for (size_t a = 0, m = t.diagonal ? 1 : own.m; a < own.m; a += m)
      correction += propagate(cell + a, m, t.diagonal || own.bounded == 1, band, cov + a);
    for (size_t a = 0; a < own.m; ++a) fills[(own.first + a) * t.bands + band] = x[cell[a].column];
    corrections[i * t.bands + band] = correction;
  }

  INLINE Doubles precision(size_t band, size_t i, size_t j) const {
    return t.diagonal ? 1 / t.variances[band * d + i] : t.precisions[(band * d + i) * d + j];
  }

  // Row i of Λ (x − μ).
  INLINE Doubles pull(size_t band, size_t i) const {
    Doubles sum{};
    for (size_t j = t.diagonal ? i : 0; j < (t.diagonal ? i + 1 : d); ++j)
      sum += precision(band, i, j) * (x[j] - t.means[band * d + j]);
    return sum;
  }

  // Row a of Λmm times column a of the covariance.
  INLINE Doubles overlap(const Cell* cell, size_t m, size_t band, const Doubles* cov, size_t a) const {
    Doubles sum{};
    for (size_t b = 0; b < m; ++b) sum += precision(band, cell[a].column, cell[b].column) * cov[a * m + b];
    return sum;
  }

  // Takes every cell for a gap: x gets their means, and cov gets Λmm⁻¹. Returns log |Λmm⁻¹|.
  INLINE Doubles condition(const Cell* cell, size_t m, size_t band, Doubles* cov) {
    Doubles log_det{};
    for (size_t a = 0; a < m; ++a) {
      x[cell[a].column] = t.means[band * d + cell[a].column];
      for (size_t b = 0; b < m; ++b) cov[a * m + b] = precision(band, cell[a].column, cell[b].column);
    }
    for (size_t a = 0; a < m; ++a) {
      // A pivot lost to rounding makes the row's score NaN rather than wrong.
      const Doubles scale = cov[a * m + a] > 0 ? 1 / cov[a * m + a] : splat(__builtin_nan(""));
      log_det += log_of<double>(scale), cov[a * m + a] = splat(1.0);
      for (size_t b = 0; b < m; ++b) cov[a * m + b] *= scale;
      for (size_t other = 0; other < m; ++other) {
        if (other == a) continue;
        const Doubles times = cov[other * m + a];
        cov[other * m + a] = Doubles{};
        for (size_t b = 0; b < m; ++b) cov[other * m + b] -= times * cov[a * m + b];
      }
    }
    for (size_t a = 0; a < m; ++a) sites[a].slope = pull(band, cell[a].column);
    for (size_t a = 0; a < m; ++a) {
      for (size_t b = 0; b < m; ++b) x[cell[a].column] -= cov[a * m + b] * sites[b].slope;
    }
    return log_det;
  }

  // Leaves the cells' means in x and their covariance in cov, and returns the correction to the score.
  Doubles propagate(const Cell* cell, size_t m, bool exact, size_t band, Doubles* cov) {
    Doubles log_det = condition(cell, m, band, cov), before{};
    for (size_t sweep = 0; sweep < (exact ? 1 : kMostSweeps); ++sweep) {
      Doubles moved{};
      for (size_t a = 0; a < m; ++a) {
        if (!cell[a].ends) continue;
        const size_t j = cell[a].column;
        const Doubles inverse = 1 / cov[a * m + a], cavity = cov[a * m + a] / overlap(cell, m, band, cov, a);
        const Truncated& site =
            sites[a] = {x[j] - pull(band, j) * cavity, cavity, cell[a].ends[0], cell[a].ends[1]};
        const Doubles mean = site.peak + site.sd * site.mean, step = mean - x[j];
        const Doubles ratio = site.variance * cavity * inverse,
                      change = site.variance - cov[a * m + a] / cavity;
        moved = greater(moved, greater(step * step / cavity, change * change));
        for (size_t b = 0; b < m; ++b) {
          if (b == a) continue;
          const Doubles gain = cov[a * m + b] * inverse;
          x[cell[b].column] += gain * step;
          for (size_t c = 0; c < m; ++c)
            cov[b * m + c] += c == a ? Doubles{} : (ratio - 1) * gain * cov[a * m + c];
        }
        for (size_t b = 0; b < m; ++b) cov[b * m + a] = cov[a * m + b] *= ratio;
        x[j] = mean, log_det += log_of<double>(ratio);
      }
      // The moves shrink at a steady rate, which tells the size of the next.
      if (!any_lane(moved * (sweep > 1 ? lesser(moved / before, splat(1.0)) : splat(1.0)) >
                    kSettled * kSettled))
        break;
      before = moved;
    }
    Doubles correction = log_det / 2;
    for (size_t a = 0; a < m; ++a) {
      correction -= overlap(cell, m, band, cov, a) / 2;
      if (!cell[a].ends) {
        correction += kHalfLog2Pi + 0.5;
        continue;
      }
      const Truncated& site = sites[a];
      const Doubles z = (x[cell[a].column] - site.peak) / site.sd,
                    variance = cov[a * m + a] / (site.sd * site.sd);
      correction += log_of<double>(site.area / root_of(variance)) + z * (site.slope + z / 2) + variance / 2;
    }
    return correction;
  }
};

}  // namespace
}  // namespace gaussmix
