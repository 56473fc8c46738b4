// The fused pass: each tile is read, scored, normalised and accumulated while it is in cache.
#pragma once

#include "intervals.hpp"
#include "noise.hpp"
#include "plan.hpp"

namespace gaussmix {
namespace {

// A responsibility below exp(cutoff) times its row's largest cannot change a sum's last digit.
template <class T>
constexpr T kNegligible = sizeof(T) == 8 ? -50 : -25;

template <class T>
class Pass {
 public:
  Pass(const Packed<T>& packed, Arena& arena)
      : p(packed),
        d(p.model.d),
        k(p.k),
        tile(arena, d),
        top(arena.take<Column<T>>(1)),
        sum(arena.take<Column<T>>(1)),
        shares(arena.take<Column<T>>(k + bool(p.model.noise))),
        work(arena.take<Column<T>>(d + kScatterWidth)),
        few(arena.take<Column<T>>(d + 1)),
        kept(arena.take<Vec<T>>(d * kGroup)),
        members(arena.take<uint16_t>(p.tile)),
        gaps(arena, p.tables, p.gaps ? p.tile : 0),
        intervals(arena, p.tables, p.model.bounded ? p.tile : 0),
        tails(arena, p.tails),
        gate(arena, p.gate),
        errors(arena, p.errors) {}

  bool accumulate(const Rows& rows, Range range, double* sums) {
    for (size_t begin = range.begin; begin < range.end; begin += p.tile) {
      if (!read(rows, begin, range.end)) return false;
      if constexpr (kDoubles) drop_empty_rows(rows);
      add_moments(p.model.labels ? follow_labels() : expect(rows, sums), sums);
      if constexpr (kDoubles) {
        if (p.levels.slots) p.levels.count(rows, tile, shares, sums + p.level_sums());
        if (p.gate.k) gate.add(shares, tile.vectors, sums + p.gate_sums());
      }
    }
    return true;
  }

  bool evaluate(const Rows& rows, Range range, const Scores& out) {
    for (size_t begin = range.begin; begin < range.end; begin += p.tile) {
      if (!read(rows, begin, range.end)) return false;
      score(rows);
      if (out.labels) write_labels(out.labels + begin);
      normalise<T>(shares, k, tile, kUnderflow, top, sum);
      for (size_t v = 0; v < tile.vectors; ++v) top->v[v] += log_of<T>(sum->v[v]);
      for (size_t i = 0; i < tile.rows; ++i) out.logpdf[begin + i] = top->at[i];
      for (size_t i = 0; out.certainty && i < tile.rows; ++i) out.certainty[begin + i] = 1 / sum->at[i];
      if (out.posterior) write_posterior(out.posterior + begin * p.model.k);
      if (out.filled && p.errors.k)
        errors.denoise(tile, shares, out.filled + begin * d, out.variances + begin * d);
      if (out.filled && gaps.any())
        gaps.impute(shares, tile.rows, out.filled + begin * d, out.variances + begin * d);
      if (out.filled) intervals.impute(tile, shares, out.filled + begin * d, out.variances + begin * d);
    }
    return true;
  }

  // The E-step alone, which shows each tile's scores to `look`.
  template <class Look>
  bool inspect(const Rows& rows, Range range, double* sums, Look look) {
    for (size_t begin = range.begin; begin < range.end; begin += p.tile) {
      if (!read(rows, begin, range.end)) return false;
      score(rows);
      look(tile, shares);
      share_out(sums);
    }
    return true;
  }

 private:
  static constexpr bool kDoubles = sizeof(T) == 8;

  const Packed<T>& p;
  const size_t d, k;
  Tile<T> tile;
  Column<T>*top, *sum, *shares, *work, *few;
  Vec<T>* kept;
  uint16_t* members;
  Gaps gaps;
  Intervals intervals;
  Tails tails;
  Gate gate;
  Errors errors;

  bool read(const Rows& rows, size_t begin, size_t end) {
    gaps.clear();
    const bool gappy =
        tile.read(rows, begin, lesser(p.tile, end - begin), p.origin == p.zeros ? nullptr : p.origin);
    tile.clear_weightless(rows);
    if constexpr (kDoubles) {
      if (p.errors.k) return errors.read(rows, tile), true;
    }
    if constexpr (kDoubles) {
      if (p.model.bounded) intervals.find(rows, tile);
    }
    if (!gappy) return true;
    if constexpr (kDoubles) {
      if (p.gaps) gaps.find(tile);
    }
    return p.gaps;
  }

  bool needs_patches() const { return gaps.any() || intervals.any(); }

  void patch(size_t c) {
    if constexpr (kDoubles) gaps.patch(tile, c), intervals.patch(tile, c);
  }

  void drop_empty_rows(const Rows& rows) {
    const auto drop = [&](size_t i) {
      if (i < tile.rows && !has_level(rows, tile.begin + i)) tile.weight->at[i] = 0;
    };
    gaps.each_empty_row(drop);
    for (size_t i = 0; p.errors.k && i < tile.rows; ++i) {
      if (errors.is_empty(i)) drop(i);
    }
    for (size_t i = 0; d == 0 && i < tile.rows; ++i) drop(i);
  }

  void score(const Rows& rows) {
    score_numbers();
    if constexpr (kDoubles) {
      if (p.levels.slots) p.levels.score(rows, tile, shares);
      if (p.gate.k) gate.score(rows, tile, shares);
    }
    if (rows.labels) keep_labels(rows.labels + tile.begin);
  }

  // A labelled row can come from no other component.
  void keep_labels(const int32_t* labels) {
    for (size_t i = 0; i < tile.vectors * kLanes<T>; ++i) top->at[i] = T(i < tile.rows ? labels[i] : -1);
    for (size_t c = 0; c < k; ++c) {
      const T own = T(p.index[c]);
      for (size_t v = 0; v < tile.vectors; ++v) {
        const Vec<T> label = top->v[v] < 0 ? splat(own) : top->v[v];
        shares[c].v[v] = label == own ? shares[c].v[v] : splat<T>(-kInfinity);
      }
    }
  }

  void bend(size_t first, size_t count) {
    if constexpr (kDoubles) {
      if (p.tails.k && first == 0) tails.count_cells(tile.vectors, gaps);
      for (size_t c = first; p.tails.k && c < first + count; ++c)
        tails.bend(shares + c, c, p.offsets[c], tile.vectors, gaps);
    }
  }

  // What each row counts for in the moments. A pooled scatter takes its total as the row's weight.
  const Column<T>* weigh(double* sums) {
    const Column<T>* pulls = shares;
    if constexpr (kDoubles) {
      if (p.tails.k) pulls = tails.weigh(shares, tile.vectors, gaps, sums + p.tail_sums());
      for (size_t v = 0; p.pooled && (p.tails.k || p.model.noise) && v < tile.vectors; ++v) {
        Vec<T> total{};
        for (size_t c = 0; c < k; ++c) total += pulls[c].v[v];
        tile.weight->v[v] = total;
      }
    }
    return pulls;
  }

  void score_numbers() {
    if constexpr (kDoubles) {
      if (p.errors.k) return errors.score(tile, shares);
    }
    const bool diagonal = p.model.form == Form::diagonal;
    if (p.whitened) {
      whiten(tile, d, p.zeros, p.factors, kept, work);
      score_diagonal<T, false>(work, tile.vectors, d, k, p.means, nullptr, p.offsets, shares);
      return bend(0, k);
    }
    // Gaps are filled differently for each component, so components then go one at a time.
    const size_t together = diagonal && !needs_patches() ? k : 1;
    for (size_t c = 0; c < k; c += together) {
      const T *mean = p.means + c * d, *u = p.factors + c * p.factor_span;
      patch(c);
      if (diagonal)
        score_diagonal<T, true>(tile.x, tile.vectors, d, together, mean, u, p.offsets + c, shares + c);
      else
        score_full(tile, d, mean, u, p.offsets[c], kept, shares + c);
      bend(c, together);
      if constexpr (kDoubles) gaps.correct(shares + c, c), intervals.correct(shares + c, c);
    }
  }

  // The E-step. Returns about how many shares are not zero.
  size_t expect(const Rows& rows, double* sums) {
    score(rows);
    if constexpr (kDoubles) {
      if (p.model.noise) score_noise(p.model, rows, tile, gaps, shares + k);
    }
    return share_out(sums);
  }

  size_t share_out(double* sums) {
    const size_t alive = normalise<T>(shares, k + bool(p.model.noise), tile, kNegligible<T>, top, sum);
    Vec<T> totals[kTotals] = {};
    // Rows of weight 1 share a log, of the product of so many sums, each of which is at most k.
    constexpr size_t together = kDoubles ? 4 * kGroup : kGroup;
    for (size_t begin = 0; begin < tile.vectors; begin += together) {
      const size_t end = lesser(begin + together, tile.vectors);
      Vec<T> product = splat<T>(1), tops{}, uneven{}, logs{};
      for (size_t v = begin; v < end; ++v) {
        const Vec<T> weight = tile.weight->v[v];
        tops += weight > 0 ? weight * top->v[v] : Vec<T>{};
        product *= weight > 0 ? sum->v[v] : splat<T>(1);
        uneven = weight == 1 ? uneven : greater(weight, uneven);
      }
      const bool weighted = nonzero_lanes<T>(uneven);
      if (!weighted) logs = log_of<T>(product);
      for (size_t v = begin; weighted && v < end; v += kGroup) {
        Vec<T> own[kGroup];
        UNROLLED for (size_t g = 0; g < kGroup; ++g) own[g] = sum->v[v + g];
        log_in_place<T>(own);
        UNROLLED for (size_t g = 0; g < kGroup; ++g) logs += tile.weight->v[v + g] * own[g];
      }
      totals[0] += tops + logs, totals[1] -= logs;
    }
    fold<T>(totals, sums);
    return alive;
  }

  size_t follow_labels() {
    for (size_t c = 0; c < k; ++c) __builtin_memset(shares + c, 0, tile.vectors * kVectorBytes);
    for (size_t i = 0; i < tile.rows; ++i) shares[p.model.labels[tile.begin + i]].at[i] = tile.weight->at[i];
    return tile.rows;
  }

  void add_components(const Column<T>* x, const Column<T>* share, size_t vectors, size_t c, size_t count,
                      double* sums) {
    const T* centre = p.centres + c * d;
    double* out = sums + p.component_sums(c);
    if (p.pooled) return add_squares<T, false>(x, share, vectors, d, count, centre, p.span, out);
    if (p.model.form == Form::diagonal)
      return add_squares<T, true>(x, share, vectors, d, count, centre, p.span, out);
    for (size_t i = 0; i < count; ++i)
      add_scatter(x, share + i, vectors, d, centre + i * d, work, out + i * p.span);
  }

  void add_moments(size_t alive, double* sums) {
    if constexpr (kDoubles) {
      if (p.model.noise)
        add_squares<T, false>(tile.x, shares + k, tile.vectors, 0, 1, p.zeros, 0, sums + p.noise_sum());
      if (p.errors.k) return errors.add(shares, sums + p.component_sums(0));
    }
    const Column<T>* pulls = weigh(sums);
    // Where few of the rows belong to a component, copying those out is cheaper than adding zeros.
    const double dense_cost = double(p.span + d) / kLanes<T>, copy_cost = 1.5 * double(d) + 8;
    const double worthwhile = double(tile.rows) * (dense_cost - 0.5) / (dense_cost + copy_cost);
    const bool sparse = d > 0 && double(alive) < worthwhile * double(k);
    if (!sparse && !needs_patches()) add_components(tile.x, pulls, tile.vectors, 0, k, sums);
    for (size_t c = 0; (sparse || needs_patches()) && c < k; ++c) {
      const size_t count = sparse ? list_members(pulls + c, tile.vectors, members) : tile.rows;
      if (count == 0) continue;
      patch(c);
      if (double(count) >= worthwhile)
        add_components(tile.x, pulls + c, tile.vectors, c, 1, sums);
      else
        add_components(few, few + d, compact(tile.x, pulls + c, d, members, count, few), c, 1, sums);
    }
    if (p.pooled) add_scatter(tile.x, tile.weight, tile.vectors, d, p.zeros, work, sums + p.shared_sums());
    if constexpr (kDoubles) {
      gaps.add_covariances(shares, sums + p.shared_sums());
      intervals.add_covariances(tile, shares, sums + p.shared_sums());
    }
  }

  void write_labels(int64_t* labels) {
    for (size_t v = 0; v < tile.vectors; ++v) {
      Vec<T> best = splat<T>(-kInfinity), label{};
      for (size_t c = 0; c < k; ++c) {
        label = shares[c].v[v] > best ? splat(T(c)) : label;
        best = greater(shares[c].v[v], best);
      }
      top->v[v] = label;
    }
    for (size_t i = 0; i < tile.rows; ++i) labels[i] = int64_t(p.index[int32_t(top->at[i])]);
  }

  void write_posterior(double* posterior) const {
    for (size_t i = 0; i < tile.rows; ++i, posterior += p.model.k) {
      for (size_t c = 0; k < p.model.k && c < p.model.k; ++c) posterior[c] = 0;
      for (size_t c = 0; c < k; ++c) posterior[p.index[c]] = shares[c].at[i];
    }
  }
};

template <class T>
size_t plan_bytes(const Model& model, Route route) {
  Arena arena{nullptr};
  arena.take<Packed<T>>(1);
  Packed<T>{}.lay_out(arena, model, route);
  return arena.used;
}

template <class T>
const Plan* plan(const Model& model, Route route, void* memory) {
  Arena arena{memory}, scratch{nullptr};
  Packed<T>& packed = *arena.take<Packed<T>>(1);
  packed.lay_out(arena, model, route);
  packed.fill(route);
  Pass<T> measured(packed, scratch);
  packed.scratch_bytes = scratch.used;
  return &packed;
}

template <class T>
bool accumulate(const Plan* head, const Rows& rows, Range range, void* scratch, double* sums) {
  Arena arena{scratch};
  return Pass<T>(*static_cast<const Packed<T>*>(head), arena).accumulate(rows, range, sums);
}

template <class T>
bool unpack(const Plan* head, const double* sums, const Stats& stats) {
  return static_cast<const Packed<T>*>(head)->unpack(sums, stats);
}

inline bool evaluate(const Plan* head, const Rows& rows, Range range, void* scratch, const Scores& out) {
  Arena arena{scratch};
  return Pass<double>(*static_cast<const Packed<double>*>(head), arena).evaluate(rows, range, out);
}

}  // namespace
}  // namespace gaussmix
