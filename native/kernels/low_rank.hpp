// Covariances L Lᵀ + Ψ. These rows are wide, so lanes run along them and nothing is transposed.
//
// With y = Ψ^−½ (x − mean) and W = Ψ^−½ L over a row's observed columns, its factors have the precision
// G = I + Wᵀ W = Rᵀ R and the mean z = G⁻¹ Wᵀ y. The squared distance is |y|² − |R z|² = |y − W z|² + |z|².
#pragma once

#include "levels.hpp"
#include "noise.hpp"
#include "tails.hpp"

namespace gaussmix {
namespace {
namespace low_rank {

using V = Vec<double>;
constexpr size_t kStep = kLanes<double>, kRows = 32, kTogether = 4;
// A difference that keeps less than this share of its terms is computed again without subtracting.
constexpr double kCancelled = 1.0 / 1024;
// A component this many nats behind the best has no share that a sum could show.
constexpr double kNegligible = -60;

// One component's part of a plan.
struct Part {
  double *scale, *log_peak;  // width: Ψ^−½, and each column's log density at its mean
  double* by_factor;         // q × width: Wᵀ, padded with zeros
  double* by_column;         // d × q: W
  double *gram, *root;       // q × q: G, and R⁻ᵀ for a row without gaps
  double* constant;          // that row's log density at the mean
  Curve* tails;              // and for a t its gamma_ratio
  const double* mean;
  size_t d, q, width;

  Part(const LowRank& model, Arena& arena, size_t c) : d(model.diagonal.d), q(model.q), width(model.width) {
    mean = model.diagonal.means + c * d;
    scale = arena.take<double>(width), log_peak = arena.take<double>(width);
    by_factor = arena.take<double>(q * width), by_column = arena.take<double>(d * q);
    gram = arena.take<double>(q * q), root = arena.take<double>(q * q), constant = arena.take<double>(1);
    tails = arena.take<Curve>(1);
  }
};

inline double dot(const double* a, const double* b, size_t count) {
  V sums[2] = {};
  size_t j = 0;
  for (; j + 2 * kStep <= count; j += 2 * kStep) {
    UNROLLED for (size_t v = 0; v < 2; ++v) sums[v] +=
        load<V>(a + j + v * kStep) * load<V>(b + j + v * kStep);
  }
  double sum = j ? sum_lanes<double>(sums[0] + sums[1]) : 0;
  for (; j < count; ++j) sum += a[j] * b[j];
  return sum;
}

INLINE void add_scaled(double* __restrict to, double times, const double* from, size_t count) {
  for (size_t j = 0; j < count; ++j) to[j] += times * from[j];
}

// R from G less the gaps' columns. False where that has cancelled.
inline bool by_cholesky(const Part& part, const double* x, double* r) {
  const size_t q = part.q;
  for (size_t i = 0; i < q * q; ++i) r[i] = part.gram[i];
  for (size_t j = 0; x && j < part.d; ++j) {
    const double* w = part.by_column + j * q;
    for (size_t i = 0; x[j] != x[j] && i < q; ++i) add_scaled(r + i * q, -w[i], w, q);
  }
  for (size_t i = 0; i < q; ++i) {
    double* row = r + i * q;
    if (!(row[i] > kCancelled * part.gram[i * q + i])) return false;
    const double scale = 1 / __builtin_sqrt(row[i]);
    for (size_t j = i; j < q; ++j) row[j] *= scale;
    for (size_t j = i + 1; j < q; ++j) add_scaled(r + j * q + j, -row[j], row + j, q - j);
  }
  return true;
}

// R by rotating in each observed column, which is slower and loses nothing.
inline void by_rotations(const Part& part, const double* x, double* r, double* w) {
  const size_t q = part.q;
  for (size_t i = 0; i < q * q; ++i) r[i] = i % (q + 1) == 0;
  for (size_t j = 0; j < part.d; ++j) {
    if (x && x[j] != x[j]) continue;
    for (size_t i = 0; i < q; ++i) w[i] = part.by_column[j * q + i];
    for (size_t i = 0; i < q; ++i) {
      double* row = r + i * q;
      const double scale = 1 / __builtin_sqrt(row[i] * row[i] + w[i] * w[i]), c = row[i] * scale,
                   s = w[i] * scale;
      for (size_t p = i; p < q; ++p) {
        const double old = row[p];
        row[p] = c * old + s * w[p], w[p] = c * w[p] - s * old;
      }
    }
  }
}

// Writes the lower triangle R⁻ᵀ for the gaps of x, or for none, and returns the log density at the mean.
// Work holds q × (q + 1).
inline double factor(const Part& part, const double* x, double* root, double* work) {
  const size_t q = part.q;
  size_t seen = 0;
  double peak = 0;
  for (size_t j = 0; j < part.d; ++j) {
    if (!x || x[j] == x[j]) peak += part.log_peak[j], ++seen;
  }
  if (4 * seen < part.d || !by_cholesky(part, x, work)) by_rotations(part, x, work, work + q * q);
  for (size_t i = 0; i < q; ++i) {
    double* row = root + i * q;
    for (size_t j = 0; j < q; ++j) row[j] = i == j;
    for (size_t p = 0; p < i; ++p) add_scaled(row, -work[p * q + i], root + p * q, p + 1);
    const double scale = 1 / work[i * q + i];
    for (size_t j = 0; j <= i; ++j) row[j] *= scale;
    peak += __builtin_log(scale);
  }
  return peak;
}

// out = G⁻¹ b. Returns bᵀ G⁻¹ b.
inline double solve(const double* root, size_t q, const double* b, double* out) {
  double squares = 0;
  for (size_t i = 0; i < q; ++i) out[i] = 0;
  for (size_t i = 0; i < q; ++i) {
    const double a = dot(root + i * q, b, q);
    add_scaled(out, a, root + i * q, q);
    squares += a * a;
  }
  return squares;
}

// Lays the model out, and returns its bytes. Over null it only measures. Memory first holds the k parts.
inline size_t plan(const LowRank& model, void* memory) {
  Arena arena{memory};
  const size_t k = model.diagonal.k, d = model.diagonal.d, q = model.q, width = model.width;
  Part* parts = arena.take<Part>(k);
  double* work = arena.take<double>(q * (q + 1));
  for (size_t c = 0; c < k; ++c) {
    const Part part(model, arena, c);
    if (!memory || model.diagonal.log_weights[c] == -kInfinity) continue;
    parts[c] = part;
    for (size_t j = 0; j < d; ++j) {
      part.scale[j] = model.diagonal.factors[c * d + j];
      part.log_peak[j] = __builtin_log(part.scale[j]) - kHalfLog2Pi;
    }
    for (size_t i = 0; i < q; ++i) {
      double* w = part.by_factor + i * width;
      for (size_t j = 0; j < width; ++j)
        w[j] = j < d ? model.loadings[(c * q + i) * d + j] * part.scale[j] : 0;
      for (size_t j = 0; j < d; ++j) part.by_column[j * q + i] = w[j];
      for (size_t p = 0; p <= i; ++p)
        part.gram[i * q + p] = part.gram[p * q + i] = (i == p) + dot(w, part.by_factor + p * width, width);
    }
    *part.constant = factor(part, nullptr, part.root, work);
    if (model.diagonal.dofs) *part.tails = gamma_ratio(model.diagonal.dofs[c], double(d));
  }
  return arena.used;
}

// A few rows, and what each component makes of them.
struct Block {
  const LowRank& model;
  const Part* parts;
  size_t k, d, q, width, count = 0;
  double *x, *y;       // kRows × width: the rows, and room for them as one component sees them
  double *z, *shares;  // k × kRows × q, and kRows × k
  double* distances;   // kRows × k, squared
  double *b, *root, *work, *spread, *times;
  size_t position[kRows], seen[kRows];
  bool gappy[kRows];

  Block(const LowRank& of, const void* plan, Arena& arena)
      : model(of),
        parts(static_cast<const Part*>(plan)),
        k(of.diagonal.k),
        d(of.diagonal.d),
        q(of.q),
        width(of.width) {
    x = arena.take<double>(kRows * width), y = arena.take<double>(kRows * width);
    z = arena.take<double>(k * kRows * q), shares = arena.take<double>(kRows * k);
    distances = arena.take<double>(kRows * k);
    b = arena.take<double>(kTogether * q), root = arena.take<double>(q * q),
    work = arena.take<double>(q * (q + 1));
    spread = arena.take<double>(q), times = arena.take<double>(kRows * (q + 1));
  }

  // Takes the next rows of the range. With `used_only`, those that are empty or weigh nothing are passed
  // over.
  void read(const Rows& rows, Range& range, bool used_only) {
    for (count = 0; count < kRows && range.begin < range.end; ++range.begin) {
      if (used_only && rows.weights && !(rows.weights[range.begin] > 0)) continue;
      const char* from = rows.data + ptrdiff_t(range.begin) * rows.row_stride;
      double* __restrict to = x + count * width;
      const size_t gaps = rows.single ? copy<float>(from, rows.column_stride, to)
                                      : copy<double>(from, rows.column_stride, to);
      position[count] = range.begin, gappy[count] = gaps > 0, seen[count] = d - gaps;
      count += !used_only || gaps < d || has_level(rows, range.begin);
    }
  }

  template <class Cell>
  size_t copy(const char* from, ptrdiff_t stride, double* __restrict to) const {
    size_t gaps = 0;
    for (size_t j = 0, end = d; j < end; ++j) {
      const double cell = load<Cell>(from + ptrdiff_t(j) * stride);
      to[j] = cell, gaps += cell != cell;
    }
    return gaps;
  }

  // Fills in z, and puts the log of weight × density in the shares. Given labels, only a row's own is needed.
  void score(const Rows& rows, const int32_t* labels) {
    for (size_t c = 0; c < k; ++c) {
      size_t group[kTogether], size = 0;
      for (size_t row = 0; row < count; ++row) {
        shares[row * k + c] = -kInfinity;
        const int32_t known = labels ? labels[position[row]] : -1;
        if (model.diagonal.log_weights[c] > -kInfinity && (known < 0 || size_t(known) == c))
          group[size++] = row;
        if (size == kTogether || (size && row + 1 == count)) score(c, group, size), size = 0;
      }
      each_level(rows, [&](size_t row, size_t level) {
        shares[row * k + c] += model.diagonal.levels[c * model.diagonal.n_levels + level];
      });
    }
  }

  template <class Visit>
  void each_level(const Rows& rows, Visit visit) const {
    for (size_t row = 0; rows.codes && row < count; ++row) {
      const int32_t* codes = rows.codes + position[row] * rows.n_categories;
      for (size_t j = 0; j < rows.n_categories; ++j) {
        if (codes[j] >= 0) visit(row, size_t(codes[j]));
      }
    }
  }

  Curve tails_of(size_t c, size_t row) const {
    return gappy[row] ? gamma_ratio(model.diagonal.dofs[c], double(seen[row])) : *parts[c].tails;
  }

  // The log density at this squared distance, less that of a Gaussian at its mean.
  double fall(size_t c, size_t row, double distance) const {
    if (!model.diagonal.dofs) return -distance / 2;
    const double dof = model.diagonal.dofs[c];
    return tails_of(c, row).value - (dof + double(seen[row])) / 2 * __builtin_log1p(distance / dof);
  }

  // What a row counts for in a t's moments, as a multiple of its share. It adds to the 4 sums of the tails.
  double weigh(size_t c, size_t row, double* sums) const {
    const double dof = model.diagonal.dofs[c], distance = distances[row * k + c], share = shares[row * k + c];
    const double pull = (dof + double(seen[row])) / (dof + distance);
    const Curve ratio = tails_of(c, row);
    sums[0] += share * pull, sums[1] += share * dof;
    sums[2] += share * (ratio.slope + (1 - pull - __builtin_log1p(distance / dof)) / 2);
    sums[3] += share * (ratio.bend + (distance / dof - 1 + pull) / (dof + distance) / 2);
    return pull;
  }

  void score(size_t c, const size_t* group, size_t size) {
    const Part& part = parts[c];
    const size_t padded = divide_up(d, kStep) * kStep;
    for (size_t g = 0; g < kTogether; ++g) {
      const double *from = x + group[lesser(g, size - 1)] * width, *mean = part.mean, *scale = part.scale;
      double* __restrict to = y + g * width;
      for (size_t j = 0, end = d; j < end; ++j) to[j] = (from[j] - mean[j]) * scale[j];
      for (size_t j = 0; gappy[group[lesser(g, size - 1)]] && j < d; ++j)
        to[j] = from[j] == from[j] ? to[j] : 0;
      for (size_t j = d; j < padded; ++j) to[j] = 0;
    }
    for (size_t first = 0; first < q; first += 3) {
      with_size<3>(lesser<size_t>(q - first, 3), [&](auto factors) {
        constexpr size_t n = factors.value;
        V sums[kTogether][n] = {};
        for (size_t j = 0; j < padded; j += kStep) {
          V w[n];
          UNROLLED for (size_t i = 0; i < n; ++i) w[i] =
              in_register(load<V>(part.by_factor + (first + i) * width + j));
          UNROLLED for (size_t g = 0; g < kTogether; ++g) {
            const V cells = in_register(load<V>(y + g * width + j));
            UNROLLED for (size_t i = 0; i < n; ++i) sums[g][i] += w[i] * cells;
          }
        }
        UNROLLED for (size_t g = 0; g < kTogether; ++g) {
          UNROLLED for (size_t i = 0; i < n; ++i) b[g * q + first + i] = sum_lanes<double>(sums[g][i]);
        }
      });
    }
    for (size_t g = 0; g < size; ++g) {
      const size_t row = group[g];
      const double* cells = x + row * width;
      double *own = y + g * width, *mean = z + (c * kRows + row) * q;
      const double peak = gappy[row] ? factor(part, cells, root, work) : *part.constant,
                   whole = dot(own, own, padded);
      double distance = whole - solve(gappy[row] ? root : part.root, q, b + g * q, mean);
      if (distance < kCancelled * whole) {
        for (size_t i = 0; i < q; ++i) add_scaled(own, -mean[i], part.by_factor + i * width, d);
        for (size_t j = 0; gappy[row] && j < d; ++j) own[j] = cells[j] == cells[j] ? own[j] : 0;
        // One step of refinement, since a column with next to no noise leaves z few digits.
        for (size_t i = 0; i < q; ++i) b[g * q + i] = dot(own, part.by_factor + i * width, padded) - mean[i];
        distance = dot(own, own, padded) + dot(mean, mean, q);
        distance -= solve(gappy[row] ? root : part.root, q, b + g * q, spread);
        add_scaled(mean, 1, spread, q);
      }
      distances[row * k + c] = distance;
      if (distance < kInfinity)
        shares[row * k + c] = model.diagonal.log_weights[c] + peak + fall(c, row, distance);
    }
  }

  // Turns a row's scores into its shares, and returns its log density.
  double normalise(size_t row, double cutoff, size_t& best) {
    double *own = shares + row * k, total = 0;
    for (size_t c = best = 0; c < k; ++c) best = own[c] > own[best] ? c : best;
    const double top = own[best];
    for (size_t c = 0; c < k; ++c) total += own[c] = own[c] - top > cutoff ? __builtin_exp(own[c] - top) : 0;
    for (size_t c = 0; total > 0 && c < k; ++c) own[c] /= total;
    return top + __builtin_log(total);
  }

  // Calls visit(column, its conditional mean less the component's, its variance) for each gap of a row.
  // `spread` then holds the gap's covariance with the factors, over its noise's standard deviation.
  template <class Visit>
  void each_gap(size_t c, size_t row, Visit visit) {
    const Part& part = parts[c];
    const double* cells = x + row * width;
    factor(part, cells, root, work);
    for (size_t j = 0; j < d; ++j) {
      if (cells[j] == cells[j]) continue;
      const double *w = part.by_column + j * q, sd = 1 / part.scale[j];
      visit(j, dot(w, z + (c * kRows + row) * q, q) * sd, (1 + solve(root, q, w, spread)) * sd * sd);
    }
  }

  void add_factor_covariance(const double* of, double weight, double* sums) const {
    for (size_t p = 0; p < q; ++p) {
      for (size_t i = 0; i <= p; ++i)
        add_scaled(sums + i * width + d, weight * of[p * q + i], of + p * q, p + 1);
    }
  }

  void add(size_t c, double* sums, double* tails) {
    const Part& part = parts[c];
    const double* centre = model.diagonal.centres ? model.diagonal.centres + c * d : part.mean;
    double* __restrict squares = sums + (q + 1) * width, complete = 0;
    size_t size = 0;
    for (size_t row = 0; row < count; ++row) {
      const double share = shares[row * k + c], *cells = x + row * width, *mean = z + (c * kRows + row) * q;
      if (!(share > 0)) continue;
      const double pulled = model.diagonal.dofs ? share * weigh(c, row, tails) : share;
      double* u = y + size * width;
      for (size_t j = 0, end = d; j < end; ++j) u[j] = cells[j] - centre[j];
      for (size_t i = 0; d + i < width; ++i) u[d + i] = i < q ? mean[i] : i == q;
      for (size_t i = 0; i <= q; ++i) times[size * (q + 1) + i] = pulled * u[d + i];
      if (gappy[row]) {
        each_gap(c, row, [&](size_t j, double shift, double variance) {
          u[j] = part.mean[j] - centre[j] + shift;
          squares[j] += share * variance;
          const double weight = share / part.scale[j];
          for (size_t i = 0; i < q; ++i) sums[i * width + j] += weight * spread[i];
        });
        add_factor_covariance(root, share, sums);
      } else {
        complete += share;
      }
      for (size_t j = 0, end = d; j < end; ++j) squares[j] += pulled * u[j] * u[j];
      ++size;
    }
    if (complete > 0) add_factor_covariance(part.root, complete, sums);
    for (size_t j = 0; size && j <= d + q; j += 2 * kStep) {
      for (size_t first = 0; first <= q; first += 6) {
        with_size<6>(lesser<size_t>(q + 1 - first, 6), [&](auto factors) {
          constexpr size_t n = factors.value;
          V low[n] = {}, high[n] = {};
          for (size_t row = 0; row < size; ++row) {
            const V a = load<V>(y + row * width + j), e = load<V>(y + row * width + j + kStep);
            UNROLLED for (size_t i = 0; i < n; ++i) {
              const V weight = splat(times[row * (q + 1) + first + i]);
              low[i] += weight * a, high[i] += weight * e;
            }
          }
          UNROLLED for (size_t i = 0; i < n; ++i) {
            double* to = sums + (first + i) * width + j;
            store(to, load<V>(to) + low[i]), store(to + kStep, load<V>(to + kStep) + high[i]);
          }
        });
      }
    }
  }
};

inline size_t scratch_bytes(const LowRank& model) {
  Arena arena{nullptr};
  const Block measured(model, nullptr, arena);
  return arena.used;
}

inline void accumulate(const LowRank& model, const void* plan, const Rows& rows, Range range, void* scratch,
                       double* sums) {
  Arena arena{scratch};
  Block block(model, plan, arena);
  const Model& diagonal = model.diagonal;
  const size_t k = block.k, each = (model.q + 2) * model.width, more = 4 + diagonal.n_levels;
  double *totals = sums + k * each, *extras = totals + 3;
  const double log_mass = diagonal.noise ? __builtin_log1p(__builtin_exp(diagonal.noise[0])) : 0;
  while (range.begin < range.end) {
    block.read(rows, range, true);
    block.score(rows, diagonal.labels ? diagonal.labels : rows.labels);
    for (size_t row = 0, best; row < block.count; ++row) {
      const double weight = rows.weights ? rows.weights[block.position[row]] : 1;
      double logpdf = block.normalise(row, kNegligible, best), rest = 1, noise = 0;
      const double score = diagonal.noise ? noise_score(diagonal, rows, block.position[row]) : -kInfinity;
      if (score > -kInfinity) {
        const double top = greater(logpdf, score);
        const double both = top + __builtin_log1p(__builtin_exp(lesser(logpdf, score) - top));
        rest = __builtin_exp(logpdf - both), noise = __builtin_exp(score - both), logpdf = both;
      }
      double* shares = block.shares + row * k;
      if (!diagonal.labels) {
        const double certainty = greater(rest * shares[best], noise);
        totals[0] += weight * (logpdf - log_mass), totals[2] += weight * noise;
        if (certainty > 0) totals[1] += weight * __builtin_log(certainty);
      }
      for (size_t c = 0; c < k; ++c) shares[c] *= weight * rest;
    }
    for (size_t c = 0; c < k; ++c) {
      if (diagonal.log_weights[c] == -kInfinity) continue;
      block.add(c, sums + c * each, extras + c * more);
      block.each_level(
          rows, [&](size_t row, size_t level) { extras[c * more + 4 + level] += block.shares[row * k + c]; });
    }
  }
}

// Mixes the components' conditional means and variances, by a running mean and sum of squares.
inline void fill(Block& block, size_t row, double* filled, double* variances) {
  double total = 0;
  for (size_t c = 0; c < block.k; ++c) {
    const double share = block.shares[row * block.k + c], before = total;
    if (!(share > 0)) continue;
    total += share;
    block.each_gap(c, row, [&](size_t j, double shift, double variance) {
      const double mean = block.parts[c].mean[j] + shift, apart = before > 0 ? mean - filled[j] : 0;
      // A step from the heavier side keeps the digits of the lighter.
      filled[j] = share > before ? mean - apart * before / total : filled[j] + apart * share / total;
      variances[j] += share * (variance + apart * apart * before / total);
    });
  }
}

inline void evaluate(const LowRank& model, const void* plan, const Rows& rows, Range range, void* scratch,
                     const Scores& out) {
  Arena arena{scratch};
  Block block(model, plan, arena);
  const size_t k = block.k, d = block.d;
  while (range.begin < range.end) {
    block.read(rows, range, false);
    block.score(rows, rows.labels);
    for (size_t row = 0, best; row < block.count; ++row) {
      const size_t at = block.position[row];
      out.logpdf[at] = block.normalise(row, kUnderflow, best);
      if (out.labels) out.labels[at] = int64_t(best);
      if (out.certainty) out.certainty[at] = block.shares[row * k + best];
      for (size_t c = 0; out.posterior && c < k; ++c) out.posterior[at * k + c] = block.shares[row * k + c];
      if (out.filled && block.gappy[row]) fill(block, row, out.filled + at * d, out.variances + at * d);
    }
  }
}

}  // namespace low_rank
}  // namespace
}  // namespace gaussmix
