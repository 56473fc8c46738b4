// Student's t components. Their scores are the Gaussian ones, bent; in the moments, a row at squared
// distance δ with p observed cells then counts u = (ν + p) / (ν + δ) times its share.
#pragma once

#include "gaps.hpp"

namespace gaussmix {
namespace {

// A function of the degrees of freedom ν, with its first two derivatives.
struct Curve {
  double value, slope, bend;
};

// log Γ((ν + p) / 2) − log Γ(ν / 2) by Stirling's series. The value is less (p / 2) log(ν / 2), so that it
// tends to 0. The library's lgamma would lose its digits to the subtraction.
inline Curve gamma_ratio(double dof, double p) {
  constexpr double bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730};
  const double h = p / 2;
  double a = dof / 2, product = 1, slope = 0, bend = 0;
  for (; a < 12; ++a) {
    const double near = 1 / a, far = 1 / (a + h);
    product *= a * far, slope += near - far, bend -= near * near - far * far;
  }
  const double stretch = __builtin_log1p(h / a);
  double value = (a + h - 0.5) * stretch - h + h * __builtin_log(2 * a / dof) + __builtin_log(product);
  slope += stretch;
  for (int sign = -1; sign <= 1; sign += 2) {
    const double x = 1 / (sign < 0 ? a : a + h);
    slope -= sign * x / 2, bend += sign * (x + x * x / 2);
    double power = sign * x;
    for (int n = 2; n <= 12; n += 2, power *= x * x) {
      const double term = bernoulli[n / 2 - 1] * power;
      value += term / (n * (n - 1)), slope -= term * x / n, bend += term * x * x;
    }
  }
  return {value, slope / 2, bend / 4};
}

struct TailTables {
  static constexpr size_t kSums = 3;  // Σ r, and Σ r times the slope and the bend of the log density in ν
  size_t k, d, counts;                // no k for Gaussians
  double* dofs;
  Curve* ratios;  // k × counts, by the number of gaps

  void lay_out(Arena& arena, const Model& model, size_t present, bool gaps) {
    k = model.dofs ? present : 0, d = model.d, counts = gaps ? d + 1 : 1;
    dofs = arena.take<double>(k);
    ratios = arena.take<Curve>(k * counts);
  }

  size_t sums() const { return divide_up(k * kSums, kBand) * kBand; }

  void fill(const Model& model, const size_t* index, size_t blanks) {
    d -= blanks;
    for (size_t c = 0; c < k; ++c) {
      dofs[c] = model.dofs[index[c]];
      for (size_t m = 0; m < lesser(counts, d + 1); ++m)
        ratios[c * counts + m] = gamma_ratio(dofs[c], double(d - m));
    }
  }

  // On entry the count is Σ r u, as the moments took it.
  void unpack(const double* sums, size_t c, double& count, double* out) const {
    const double* own = sums + c * kSums;
    out[0] = count, out[1] = own[0] * dofs[c], out[2] = own[1], out[3] = own[2];
    count = own[0];
  }
};

// The tails of one tile.
class Tails {
 public:
  Tails(Arena& arena, const TailTables& tables)
      : t(tables),
        seen(arena.take<Column<double>>(t.k > 0)),
        pulls(arena.take<Column<double>>(t.k)),
        logs(arena.take<Column<double>>(t.k)) {}

  void count_cells(size_t vectors, const Gaps& gaps) {
    for (size_t v = 0; v < vectors; ++v) seen->v[v] = splat(double(t.d));
    gaps.each_listed([&](size_t row, const uint32_t*, size_t m) { seen->at[row] -= double(m); });
  }

  // Turns component c's scores from offset − δ / 2 into a t's, and keeps 1 / (1 + δ/ν) and log(1 + δ/ν).
  void bend(Column<double>* __restrict score, size_t c, double offset, size_t vectors, const Gaps& gaps) {
    const Curve* ratio = t.ratios + c * t.counts;
    const double dof = t.dofs[c], scale = 2 / dof, peak = offset + ratio->value;
    Column<double>* __restrict pull = pulls + c, * __restrict log = logs + c;
    // Three short loops keep more rows in flight than one long one.
    for (size_t v = 0; v < vectors; ++v) {
      const Doubles x = lesser((offset - score->v[v]) * scale, splat(kFarthest)), y = 1 + x, w = 1 / y;
      // What rounding took from a small x, to be given back to the log.
      const Doubles lost = (x - (y - 1)) * w;
      pull->v[v] = w, log->v[v] = y, score->v[v] = x < kFarthest ? lost : splat(kInfinity);
    }
    for (size_t v = 0; v < vectors; v += kGroup) {
      Doubles group[kGroup];
      UNROLLED for (size_t g = 0; g < kGroup; ++g) group[g] = log->v[v + g];
      log_in_place<double>(group);
      UNROLLED for (size_t g = 0; g < kGroup; ++g) log->v[v + g] = group[g];
    }
    for (size_t v = 0; v < vectors; ++v)
      score->v[v] = peak - (0.5 * seen->v[v] + 0.5 * dof) * (log->v[v] + score->v[v]);
    gaps.each_listed(
        [&](size_t row, const uint32_t*, size_t m) { score->at[row] += ratio[m].value - ratio->value; });
  }

  // Adds what the degrees of freedom need, and returns the shares times u.
  const Column<double>* weigh(const Column<double>* __restrict shares, size_t vectors, const Gaps& gaps,
                              double* sums) {
    for (size_t c = 0; c < t.k; ++c, sums += t.kSums) {
      const Curve* ratio = t.ratios + c * t.counts;
      const double inverse = 1 / t.dofs[c];
      Column<double>* __restrict pull = pulls + c, * __restrict log = logs + c;
      Doubles total{}, slope{}, bend{};
      for (size_t v = 0; v < vectors; ++v) {
        const Doubles r = shares[c].v[v], w = pull->v[v], u = w * (seen->v[v] * inverse + 1);
        total += r, slope += r * (u + log->v[v]), bend += r * w * (u - 2);
        pull->v[v] = r * u;
      }
      const double count = sum_lanes<double>(total);
      sums[0] += count;
      sums[1] += count * ratio->slope + (count - sum_lanes<double>(slope)) / 2;
      sums[2] += count * ratio->bend + (count + sum_lanes<double>(bend)) * inverse / 2;
      gaps.each_listed([&](size_t row, const uint32_t*, size_t m) {
        sums[1] += shares[c].at[row] * (ratio[m].slope - ratio->slope);
        sums[2] += shares[c].at[row] * (ratio[m].bend - ratio->bend);
      });
    }
    return pulls;
  }

 private:
  static constexpr double kFarthest = 1e307;  // a distance that has overflowed

  const TailTables& t;
  Column<double>*seen, *pulls, *logs;
};

}  // namespace
}  // namespace gaussmix
