// A tuned member's map of the inputs, and its steps of Adam, in float32.
//
// A row's terms each pick entries of a table, which are scaled and summed. The row's view is that sum after
// two smooth hinges with a linear map between them, and beside it the sum itself. The view serves as the
// covariates of a logit gate and as the predictors of regressions, which models/ evaluates. Only their
// gradient is taken here, and tests/learning/test_tuned.py checks it against models/ and NumPy.
#pragma once

#include "tile.hpp"

namespace gaussmix {
namespace {
namespace tuned {

using V = Vec<float>;
constexpr size_t kL = kLanes<float>, kH = kTunedWidth, kBlock = 16, kRows = 64, kK = kTunedComponents;
// A row that is more standard deviations out than this must not throw the parameters.
constexpr float kFarthest = 4;
// How much of the step the dense maps, the log deviations and the terms' scales take.
constexpr float kDensePace = 0.5f, kSdPace = 3, kScalePace = 2.5f;
// The decay of the weights, and the pull on the scales.
constexpr float kDecay = 0.03f, kSparsity = 0.02f;
// A scale changes in proportion to itself plus the first of these, up to the second.
constexpr float kLeastScale = 0.05f, kMostScale = 4;

// c (m × n) += a (m × k, by its strides) b (k × n). m is a multiple of 4, and n of kBlock.
inline void multiply(size_t m, size_t k, size_t n, const float* a, size_t down, size_t across, const float* b,
                     float* c) {
  for (size_t j = 0; j < n; j += kBlock) {
    for (size_t i = 0; i < m; i += 4) {
      V sums[4][kBlock / kL];
      const auto each = [&](auto body) {
        UNROLLED for (size_t r = 0; r < 4; ++r) {
          UNROLLED for (size_t v = 0; v < kBlock / kL; ++v) body(r, v);
        }
      };
      each([&](size_t r, size_t v) { sums[r][v] = load<V>(c + (i + r) * n + j + v * kL); });
      for (size_t t = 0; t < k; ++t) {
        each([&](size_t r, size_t v) {
          sums[r][v] += a[(i + r) * down + t * across] * load<V>(b + t * n + j + v * kL);
        });
      }
      each([&](size_t r, size_t v) { store(c + (i + r) * n + j + v * kL, sums[r][v]); });
    }
  }
}

inline void transpose(size_t m, size_t n, const float* from, float* to) {
  for (size_t i = 0; i < m; ++i) {
    for (size_t j = 0; j < n; ++j) to[j * m + i] = from[i * n + j];
  }
}

INLINE V root_of(V x) {
  UNROLLED for (size_t lane = 0; lane < kL; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

// A smooth hinge, x (1 + x / √(1 + x²)) / 2, and its slope.
inline void bend(size_t count, const float* from, float* to, float* slopes) {
  for (size_t i = 0; i < count; i += kL) {
    const V x = load<V>(from + i), r = 1 / root_of(1 + x * x), open = 0.5f + 0.5f * x * r;
    store(to + i, x * open), store(slopes + i, open + 0.5f * x * r * r * r);
  }
}

// The parts of one flat array of parameters, or of their gradients. The table has a row for each feature.
template <class T>
struct Layout {
  T *table, *mixing, *bias, *head, *skip, *intercepts, *log_sds, *scales, *end;

  Layout(const TunedRows& in, T* flat) {
    table = flat, mixing = table + in.features * kH, bias = mixing + kH * kH, head = bias + kH;
    skip = head + kH * in.outputs, intercepts = skip + kH * in.outputs, log_sds = intercepts + in.outputs;
    scales = log_sds + kBlock, end = scales + in.terms;
  }
};

// Up to kRows rows on their way through the map, each with `count` of its slots.
struct Batch {
  float *sums, *first, *first_slopes, *second, *second_slopes, *values, *scales;
  int32_t *places, *slots;
  size_t count = 0;

  Batch(Arena& arena, const TunedRows& in) {
    float** hidden[] = {&sums, &first, &first_slopes, &second, &second_slopes};
    for (float** part : hidden) *part = arena.take<float>(kRows * kH);
    values = arena.take<float>(kRows * in.slots), scales = arena.take<float>(in.slots);
    places = arena.take<int32_t>(kRows * in.slots), slots = arena.take<int32_t>(in.slots);
  }

  // A term whose scale is negative has been dropped.
  void choose_slots(const TunedRows& in, const Layout<const float>& p) {
    count = 0;
    for (size_t s = 0; s < in.slots; ++s) {
      if ((scales[count] = p.scales[in.term_of[s]]) >= 0) slots[count++] = int32_t(s);
    }
  }

  void take(const TunedRows& in, size_t row, size_t i) {
    for (size_t s = 0; s < count; ++s) {
      places[i * count + s] = in.places[row * in.slots + slots[s]];
      values[i * count + s] = in.values[row * in.slots + slots[s]];
    }
  }

  // m is a multiple of 4.
  void forward(const Layout<const float>& p, size_t m) {
    for (size_t i = 0; i < m; ++i) {
      V sum[kH / kL] = {};
      for (size_t s = 0; s < count; ++s) {
        const float value = values[i * count + s] * scales[s];
        const float* entry = p.table + size_t(places[i * count + s]) * kH;
        UNROLLED for (size_t v = 0; v < kH / kL; ++v) sum[v] += value * load<V>(entry + v * kL);
      }
      UNROLLED for (size_t v = 0; v < kH / kL; ++v) store(sums + i * kH + v * kL, sum[v]);
      __builtin_memcpy(second + i * kH, p.bias, kH * sizeof(float));
    }
    bend(m * kH, sums, first, first_slopes);
    multiply(m, kH, kH, first, kH, 1, p.mixing, second);
    bend(m * kH, second, second, second_slopes);
  }
};

inline void softmax(float* logs, size_t count, size_t padded) {
  float top = logs[0], total = 0;
  for (size_t c = 1; c < count; ++c) top = greater(top, logs[c]);
  for (size_t c = count; c < padded; ++c) logs[c] = top - 100;
  for (size_t c = 0; c < padded; c += kL) {
    V one[] = {load<V>(logs + c) - top};
    exp_in_place(one, -30.f);
    store(logs + c, one[0]), total += float(sum_lanes<float>(one[0]));
  }
  for (size_t c = 0; c < padded; c += kL) store(logs + c, load<V>(logs + c) * (1 / total));
}

// Replaces a row's outputs (a mean that the components share, then their logits and their own means) by the
// gradient of its loss, and adds that of the log deviations to `of_logs`. Returns its squared error.
inline float regression_gradient(float* out, const float* logs, const float* inverse, float y, float weight,
                                 float of_squares, float* of_logs) {
  float prior[kBlock], posterior[kBlock], z[kK], mean = 0;
  float *logits = out + 1, *means = logits + kK;
  for (size_t c = 0; c < kK; ++c) {
    z[c] = (y - out[0] - means[c]) * inverse[c], prior[c] = logits[c];
    posterior[c] = logits[c] - logs[c] - z[c] * z[c] / 2;
  }
  softmax(prior, kK, kBlock), softmax(posterior, kK, kBlock);
  for (size_t c = 0; c < kK; ++c) mean += prior[c] * means[c];
  const float error = out[0] + mean - y, pull = of_squares * error;
  out[0] = out[kBlock - 1] = 0;
  for (size_t c = 0; c < kK; ++c) {
    const float near = lesser(greater(z[c], -kFarthest), kFarthest);
    logits[c] = weight * (prior[c] - posterior[c] + pull * prior[c] * (means[c] - mean));
    means[c] = weight * (pull * prior[c] - posterior[c] * near * inverse[c]);
    of_logs[c] += weight * posterior[c] * (1 - near * near);
    out[0] += means[c];
  }
  return error * error;
}

// SplitMix64, as a number in [0, 1).
INLINE float uniform(uint64_t& state) {
  uint64_t x = state += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9, x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return float(x >> 40) * 0x1p-24f;
}

struct Work {
  Batch batch;
  float *out, *back, *further, *turned, *gradient;
  int32_t *term, *touched;  // each feature's term once a row has it in this step, or −1; and a list of those

  Work(Arena& arena, const TunedRows& in) : batch(arena, in) {
    out = arena.take<float>(kRows * in.outputs);
    back = arena.take<float>(kRows * kH), further = arena.take<float>(kRows * kH);
    turned = arena.take<float>(kH * (kH + 2 * in.outputs));
    gradient =
        arena.take<float>((in.features + kH + 1 + 2 * in.outputs) * kH + in.outputs + kBlock + in.terms);
    term = arena.take<int32_t>(in.features), touched = arena.take<int32_t>(in.features);
  }
};

template <class Scratch>
size_t scratch_bytes(const TunedRows& in) {
  Arena arena{nullptr};
  Scratch measured(arena, in);
  return arena.used;
}

inline void view(const TunedRows& in, const float* parameters, void* scratch, double* out) {
  Arena arena{scratch};
  Batch batch(arena, in);
  const Layout<const float> p(in, parameters);
  batch.choose_slots(in, p);
  for (size_t begin = 0; begin < in.n; begin += kRows) {
    const size_t count = lesser(kRows, in.n - begin), m = divide_up(count, 4) * 4;
    for (size_t i = 0; i < m; ++i) batch.take(in, begin + lesser(i, count - 1), i);
    batch.forward(p, m);
    for (size_t i = 0; i < count; ++i, out += 2 * kH) {
      for (size_t h = 0; h < kH; ++h) out[h] = batch.second[i * kH + h], out[kH + h] = batch.sums[i * kH + h];
    }
  }
}

// Adds the gradient of kRows rows, with that of the table still to be multiplied by the scales.
inline float add_gradient(const TunedRows& in, const Tuning& how, const Layout<const float>& p,
                          const int32_t* rows, Work& work, uint64_t& random, size_t& n_touched) {
  Batch& b = work.batch;
  const Layout<float> g(in, work.gradient);
  const size_t o = in.outputs;
  bool masked[kRows];
  for (size_t i = 0; i < kRows; ++i) {
    b.take(in, size_t(rows[i]), i);
    __builtin_memcpy(work.out + i * o, p.intercepts, o * sizeof(float));
    masked[i] = uniform(random) < how.masked;
    const float rate = masked[i] ? uniform(random) : 0;
    bool hidden = false;
    for (size_t s = 1; s < b.count && masked[i]; ++s) {
      if (how.column_of[b.slots[s]] != how.column_of[b.slots[s - 1]]) hidden = uniform(random) < rate;
      if (hidden) b.values[i * b.count + s] = 0;
    }
  }
  b.forward(p, kRows);
  multiply(kRows, kH, o, b.second, kH, 1, p.head, work.out);
  multiply(kRows, kH, o, b.sums, kH, 1, p.skip, work.out);
  float squares = 0, inverse[kK];
  for (size_t c = 0; c < kK; ++c) inverse[c] = __builtin_expf(-p.log_sds[c]);
  for (size_t i = 0; i < kRows; ++i) {
    float *out = work.out + i * o, y = how.targets[rows[i]], weight = how.weights[rows[i]] / float(how.batch);
    if (in.classes) {
      softmax(out, in.classes, o);
      out[size_t(y)] -= 1;
      for (size_t c = 0; c < o; ++c) out[c] *= weight;
    } else {
      const float square =
          regression_gradient(out, p.log_sds, inverse, y, weight, masked[i] ? 0 : how.of_squares, g.log_sds);
      squares += masked[i] ? 0 : square;
    }
    for (size_t c = 0; c < o; ++c) g.intercepts[c] += out[c];
  }
  const float *mixing = work.turned, *head = mixing + kH * kH, *skip = head + kH * o;
  multiply(kH, kRows, o, b.second, 1, kH, work.out, g.head);
  multiply(kH, kRows, o, b.sums, 1, kH, work.out, g.skip);
  __builtin_memset(work.back, 0, kRows * kH * sizeof(float));
  __builtin_memset(work.further, 0, kRows * kH * sizeof(float));
  multiply(kRows, o, kH, work.out, o, 1, head, work.back);
  for (size_t i = 0; i < kRows * kH; i += kL) {
    const V slope = load<V>(work.back + i) * load<V>(b.second_slopes + i);
    store(work.back + i, slope), store(g.bias + i % kH, load<V>(g.bias + i % kH) + slope);
  }
  multiply(kH, kRows, kH, b.first, 1, kH, work.back, g.mixing);
  multiply(kRows, kH, kH, work.back, kH, 1, mixing, work.further);
  for (size_t i = 0; i < kRows * kH; i += kL)
    store(work.further + i, load<V>(work.further + i) * load<V>(b.first_slopes + i));
  multiply(kRows, o, kH, work.out, o, 1, skip, work.further);
  for (size_t i = 0; i < kRows; ++i) {
    V slope[kH / kL];
    UNROLLED for (size_t v = 0; v < kH / kL; ++v) slope[v] = load<V>(work.further + i * kH + v * kL);
    for (size_t s = 0; s < b.count; ++s) {
      const float value = b.values[i * b.count + s];
      const int32_t place = b.places[i * b.count + s];
      if (value == 0) continue;
      if (work.term[place] < 0) work.term[place] = in.term_of[b.slots[s]], work.touched[n_touched++] = place;
      float* entry = g.table + size_t(place) * kH;
      UNROLLED for (size_t v = 0; v < kH / kL; ++v)
          store(entry + v * kL, load<V>(entry + v * kL) + value * slope[v]);
    }
  }
  return squares;
}

// Returns the sum of the squared errors of the rows that were not masked.
inline double tune(const TunedRows& in, const Tuning& how, void* scratch, float* parameters, float* firsts,
                   float* seconds) {
  Arena arena{scratch};
  Work work(arena, in);
  const Layout<const float> p(in, parameters);
  const Layout<float> g(in, work.gradient);
  const size_t o = in.outputs, dense = g.mixing - g.table, logs = g.log_sds - g.table,
               scales = g.scales - g.table;
  __builtin_memset(g.table, 0, (g.end - g.table) * sizeof(float));
  __builtin_memset(work.term, 0xff, in.features * sizeof(int32_t));
  uint64_t random = how.seed;
  double squares = 0;
  // Moves `count` parameters unless the rate is 0, and clears their gradients. Subnormal moments would be
  // slow.
  const auto move = [&](size_t begin, size_t count, float rate, float decay, float factor) {
    for (size_t i = begin; i < begin + count && rate > 0; i += kL) {
      const V slope = factor * load<V>(work.gradient + i), first = 0.9f * load<V>(firsts + i) + 0.1f * slope;
      const V second = 0.98f * load<V>(seconds + i) + 0.02f * (slope * slope + 1e-20f);
      store(firsts + i, first * first > 1e-30f ? first : V{}), store(seconds + i, second);
      store(parameters + i, load<V>(parameters + i) * (1 - rate * decay) - rate * first / root_of(second));
    }
    __builtin_memset(work.gradient + begin, 0, count * sizeof(float));
  };
  for (size_t step = 0; step < how.steps; ++step) {
    transpose(kH, kH, p.mixing, work.turned);
    transpose(kH, o, p.head, work.turned + kH * kH);
    transpose(kH, o, p.skip, work.turned + kH * (kH + o));
    work.batch.choose_slots(in, p);
    size_t n_touched = 0;
    for (size_t i = 0; i < how.batch; i += kRows) {
      squares += add_gradient(in, how, p, how.rows + step * how.batch + i, work, random, n_touched);
    }
    const bool of_scales = how.rates[step] < 0;
    const float rate = of_scales ? 0 : how.rates[step];
    // Only the features that these rows have are moved, so that a step's cost does not grow with the levels.
    for (size_t t = 0; t < n_touched; ++t) {
      const size_t place = work.touched[t], term = work.term[place];
      V dot = {};
      for (size_t i = place * kH; i < (place + 1) * kH && of_scales; i += kL) {
        dot += load<V>(g.table + i) * load<V>(p.table + i);
      }
      if (of_scales) g.scales[term] += float(sum_lanes<float>(dot));
      work.term[place] = -1;
      move(place * kH, kH, rate * how.paces[place], kDecay, p.scales[term]);
    }
    move(dense, logs - dense - o, rate * kDensePace, kDecay / kDensePace, 1);
    move(logs - o, o, rate, 0, 1);
    move(logs, kBlock, rate * kSdPace, 0, 1);
    for (size_t i = logs; i < logs + kK; ++i) parameters[i] = greater(parameters[i], how.least_log_sd);
    for (size_t i = scales; i < scales + in.terms && of_scales; ++i) {
      const float slope = work.gradient[i], scale = parameters[i];
      if (scale < 0) continue;
      firsts[i] = 0.7f * firsts[i] + 0.3f * slope, work.gradient[i] = 0;
      seconds[i] = 0.95f * seconds[i] + 0.05f * (slope * slope + 1e-20f);
      const float change =
          how.rates[step] * kScalePace * (firsts[i] / __builtin_sqrtf(seconds[i]) + kSparsity);
      parameters[i] = lesser(greater(scale + change * (kLeastScale + scale), 0.f), kMostScale);
    }
  }
  return squares;
}

// The last of ascending knots that is at most x, or the first.
INLINE size_t knot_below(const double* knots, size_t count, double x) {
  size_t low = 0;
  for (size_t half; (half = count / 2) > 0; count -= half) low += knots[low + half] <= x ? half : 0;
  return low;
}

inline void encode(const Term& term, size_t n, const double* cells, size_t stride, size_t slots,
                   int32_t* places, float* values) {
  const double* knots = term.knots;
  for (size_t i = 0; i < n; ++i, places += slots, values += slots) {
    double x = cells[i * stride];
    if (term.period > 0) x -= term.period * __builtin_floor(x / term.period);
    if (term.unit > 0) x = __builtin_floor(x / term.unit);
    const bool gap = x != x, hats = term.kind == TermKind::hats;
    const size_t at = knot_below(knots, term.count - (term.kind != TermKind::codes), x);
    if (term.kind == TermKind::codes) {
      *places = int32_t(term.first + (knots[at] == x ? at : term.count + gap)), *values = 1;
      continue;
    }
    const double along = gap ? 0 : (x - knots[at]) / (knots[at + 1] - knots[at]);
    if (hats) {
      const float upper = float(lesser(greater(along, 0.0), 1.0));
      places[0] = int32_t(term.first + at), places[1] = places[0] + 1;
      values[0] = gap ? 0 : 1 - upper, values[1] = upper;
    } else {
      const double height = term.heights[at] + along * (term.heights[at + 1] - term.heights[at]);
      *places = int32_t(term.first + gap), *values = gap ? 1 : float(lesser(greater(height, -1e3), 1e3));
    }
  }
}

}  // namespace tuned
}  // namespace
}  // namespace gaussmix
