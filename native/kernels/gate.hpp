// Weights that are a multinomial logit in each row's covariates. The arrays are those of gaussmix.stats.GATE.
#pragma once

#include "gaps.hpp"
#include "moments.hpp"
#include "score.hpp"

namespace gaussmix {
namespace {

struct GateTables {
  size_t k, q;  // no k without a gate
  const double** own;
  double *zeros, *unpacked;

  void lay_out(Arena& arena, const Model& model, size_t present) {
    k = model.gate ? present : 0, q = model.gate ? model.n_covariates : 0;
    own = arena.take<const double*>(k);
    zeros = arena.take<double>(q);
    unpacked = arena.take<double>(q * (q + 2));
  }

  void fill(const Model& model, const size_t* index) {
    for (size_t c = 0; c < k; ++c) own[c] = model.gate + index[c] * (2 + 2 * q);
    for (size_t j = 0; j < q; ++j) zeros[j] = 0;
  }

  // A component's sums are those of the curvature, and then those of the gradient.
  size_t span() const { return scatter_size(q) + squares_size(q, false); }
  size_t sums() const { return divide_up(k * span(), kBand) * kBand; }

  void unpack(const double* sums, size_t c, double count, double* out) const {
    const size_t width = q + 3;
    double *first = unpacked, *gradient = first + q, *scatter = gradient + q;
    for (size_t i = 0; i < q * q; ++i) scatter[i] = 0;
    out[0] = read_scatter(sums + c * span(), q, first, scatter);
    out[q + 1] = read_squares(sums + c * span() + scatter_size(q), q, gradient, nullptr);
    for (size_t i = 0; i < q; ++i) {
      double* row = out + (i + 1) * width;
      row[0] = out[i + 1] = first[i], row[q + 1] = gradient[i];
      for (size_t j = 0; j < q; ++j) row[j + 1] = scatter[greater(i, j) * q + lesser(i, j)];
    }
    for (size_t i = 0; i <= q; ++i) out[i * width + q + 2] = count * own[c][i + 1];
  }
};

// The gate of one tile.
class Gate {
 public:
  Gate(Arena& arena, const GateTables& tables)
      : t(tables),
        terms(arena, t.q),
        priors(arena.take<Column<double>>(t.k)),
        work(arena.take<Column<double>>(t.k ? t.q + kScatterWidth + 2 : 0)) {}

  // Puts each row's own log weights in the place of the common ones.
  void score(const Rows& rows, const Tile<double>& tile, Column<double>* scores) {
    const size_t q = t.q, vectors = tile.vectors;
    const Rows covariates{
        reinterpret_cast<const char*>(rows.covariates), ptrdiff_t(8 * q), 8, rows.n, q, false, nullptr};
    terms.read(covariates, tile.begin, tile.rows, t.own[0] + 2 + q);
    for (size_t c = 0; c < t.k; ++c) {
      const double* own = t.own[c];
      for (size_t v = 0; v < vectors; v += kGroup) {
        Doubles logit[kGroup];
        UNROLLED for (size_t g = 0; g < kGroup; ++g) logit[g] = splat(own[1]);
        for (size_t j = 0; j < q; ++j) {
          UNROLLED for (size_t g = 0; g < kGroup; ++g) logit[g] += own[2 + j] * terms.x[j].v[v + g];
        }
        UNROLLED for (size_t g = 0; g < kGroup; ++g) {
          priors[c].v[v + g] = logit[g];
          scores[c].v[v + g] += logit[g] + own[0];
        }
      }
    }
    normalise<double>(priors, t.k, terms, kUnderflow, work, work + 1);
    for (size_t v = 0; v < vectors; ++v) {
      const Doubles whole = work[0].v[v] + log_of<double>(work[1].v[v]);
      for (size_t c = 0; c < t.k; ++c) scores[c].v[v] -= whole;
    }
  }

  void add(const Column<double>* shares, size_t vectors, double* sums) {
    Column<double>*total = work, *each = work + 1;
    for (size_t v = 0; v < vectors; ++v) {
      total->v[v] = Doubles{};
      for (size_t c = 0; c < t.k; ++c) total->v[v] += shares[c].v[v];
    }
    for (size_t c = 0; c < t.k; ++c, sums += t.span()) {
      for (size_t v = 0; v < vectors; ++v)
        each->v[v] = 2 * total->v[v] * priors[c].v[v] * (1 - priors[c].v[v]);
      add_scatter(terms.x, each, vectors, t.q, t.zeros, work + 2, sums);
      for (size_t v = 0; v < vectors; ++v) each->v[v] = shares[c].v[v] - total->v[v] * priors[c].v[v];
      add_squares<double, false>(terms.x, each, vectors, t.q, 1, t.zeros, 0, sums + scatter_size(t.q));
    }
  }

 private:
  const GateTables& t;
  Tile<double> terms;
  Column<double>*priors, *work;
};

}  // namespace
}  // namespace gaussmix
