#include "shortlist.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace gaussmix {
namespace {

constexpr Route kPlain{.single = false, .gaps = false, .pooling = false};
// Rows taken at a time, in whole groups of any target's lanes. Their copies or scores stay in cache.
constexpr size_t kPiece = 48;
constexpr size_t kAhead = 12;  // rows
// As in the whole pass: a responsibility below exp(this) times its row's largest changes no sum.
constexpr double kNegligible = -50;

// A model laid out for float64 lanes.
struct Planned {
  const Buffer memory;
  const Plan* const plan;

  Planned(const Kernels& kernels, const Model& model)
      : memory(kernels.doubles.plan_bytes(model, kPlain)),
        plan(kernels.doubles.plan(model, kPlain, memory.data())) {}
};

Model component(Model model, size_t c) {
  model.k = 1, model.log_weights += c, model.means += c * model.d, model.factors += c * model.d * model.d;
  if (model.centres) model.centres += c * model.d;
  return model;
}

// Copies of some rows, side by side, which the ordinary stages then read.
class Copies {
 public:
  Copies(const Rows& whole, size_t most)
      : from(whole), bytes(whole.d * (whole.single ? 4 : 8)), memory(most * bytes) {}

  void put(size_t place, int32_t row) {
    std::memcpy(static_cast<char*>(memory.data()) + place * bytes, from.data + row * from.row_stride, bytes);
  }

  // Listed rows lie far apart, and the processor cannot guess the next.
  void prefetch(int32_t row) const {
    for (size_t at = 0; at < bytes + 63; at += 64) __builtin_prefetch(from.data + row * from.row_stride + at);
  }

  Rows first(size_t count, const double* weights) const {
    Rows rows = from;
    rows.data = static_cast<const char*>(memory.data()), rows.row_stride = ptrdiff_t(bytes);
    rows.n = count, rows.weights = weights;
    return rows;
  }

 private:
  const Rows& from;
  const size_t bytes;
  const Buffer memory;
};

void score_members(const Kernels& kernels, const Rows& rows, const Model& one, const int32_t* members,
                   size_t count, double* scores) {
  if (count == 0 || std::isinf(*one.log_weights)) return void(std::fill_n(scores, count, -INFINITY));
  const Planned planned(kernels, one);
  const Buffer scratch(planned.plan->scratch_bytes);
  Copies copies(rows, kPiece);
  for (size_t begin = 0; begin < count; begin += kPiece) {
    const size_t size = std::min(kPiece, count - begin);
    for (size_t i = 0; i < size; ++i) {
      copies.prefetch(members[std::min(begin + i + kAhead, count - 1)]);
      copies.put(i, members[begin + i]);
    }
    Scores out{};
    out.logpdf = scores + begin;
    kernels.evaluate(planned.plan, copies.first(size, nullptr), {0, size}, scratch.data(), out);
  }
}

// A member counts for its share times its row's scale.
void add_members(const Kernels& kernels, const Rows& rows, Model one, const int32_t* members, size_t count,
                 const double* shares, const double* scales, const Stats& out) {
  if (std::none_of(shares, shares + count, [](double share) { return share > 0; })) return;
  // Longer than a piece, since each call ends by adding up the lanes of every sum.
  constexpr size_t most = 4 * kPiece;
  const int32_t labels[most] = {};
  double weights[most];
  one.labels = labels;
  const Planned planned(kernels, one);
  const Buffer scratch(planned.plan->scratch_bytes), sums(planned.plan->sums * sizeof(double));
  std::fill_n(sums.doubles(), planned.plan->sums, 0.0);
  Copies copies(rows, most);
  for (size_t next = 0; next < count;) {
    size_t size = 0;
    for (; next < count && size < most; ++next) {
      if (next + kAhead < count && shares[next + kAhead] > 0) copies.prefetch(members[next + kAhead]);
      if (!(shares[next] > 0)) continue;
      weights[size] = shares[next] * scales[members[next]];
      copies.put(size++, members[next]);
    }
    kernels.doubles.accumulate(planned.plan, copies.first(size, weights), {0, size}, scratch.data(),
                               sums.doubles());
  }
  kernels.doubles.unpack(planned.plan, sums.doubles(), out);
}

// Each component is one thread's, and each row's sum is taken in the order of the components.
void accumulate_full(Job& job, const Rows& rows, const Model& model, Shortlists lists, const Stats& out) {
  const size_t k = model.k, pairs = size_t(lists.starts[k]), size = model.d * model.d;
  const size_t threads = job.threads_for(double(pairs * (size + 20 * model.d + 200)));
  const auto each_component = [&](auto task) {
    parallel_for(job, threads, k, [&](size_t c) {
      task(c, size_t(lists.starts[c]), size_t(lists.starts[c + 1] - lists.starts[c]));
    });
  };
  const Buffer memory(pairs * sizeof(double));
  double* const scores = memory.doubles();
  each_component([&](size_t c, size_t begin, size_t count) {
    score_members(job.kernels, rows, component(model, c), lists.members + begin, count, scores + begin);
  });
  std::vector<double> top(rows.n, -INFINITY), scales(rows.n);
  for (size_t i = 0; i < pairs; ++i) top[lists.members[i]] = std::max(top[lists.members[i]], scores[i]);
  each_component([&](size_t, size_t begin, size_t count) {
    for (size_t i = begin; i < begin + count; ++i) {
      const double below = scores[i] - top[lists.members[i]];
      scores[i] = below > kNegligible ? std::exp(below) : 0;
    }
  });
  for (size_t i = 0; i < pairs; ++i) scales[lists.members[i]] += scores[i];
  for (size_t i = 0; i < rows.n; ++i) {
    const double weight = rows.weights ? rows.weights[i] : 1, sum = std::max(scales[i], 1.0);
    scales[i] = weight / sum;
    if (weight == 0) continue;
    const double log_sum = std::log(sum);
    *out.loglik += weight * (top[i] + log_sum), *out.log_certainty -= weight * log_sum;
  }
  each_component([&](size_t c, size_t begin, size_t count) {
    double unused[2];
    add_members(job.kernels, rows, component(model, c), lists.members + begin, count, scores + begin,
                scales.data(),
                {out.counts + c, out.first + c * model.d, out.scatter + c * size, unused, unused + 1});
  });
}

// Rows whose lists begin alike share most of their components, which then stay in cache.
std::vector<int32_t> by_first_listed(size_t n, size_t k, Shortlists lists) {
  const auto first = [&](size_t i) {
    return lists.starts[i] < lists.starts[i + 1] ? lists.members[lists.starts[i]] : 0;
  };
  std::vector<int32_t> next(k + 1), order(n);
  for (size_t i = 0; i < n; ++i) ++next[first(i) + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (size_t i = 0; i < n; ++i) order[next[first(i)]++] = int32_t(i);
  return order;
}

void accumulate_diagonal(Job& job, const Rows& rows, const Model& model, Shortlists lists, const Stats& out) {
  const ListedPass& pass = job.kernels.listed;
  const size_t k = model.k, d = model.d, width = (d + kListedPadding - 1) / kListedPadding * kListedPadding;
  const size_t size = k * (2 * width + 1) + 2;
  const Buffer memory(pass.plan(model, nullptr)), total(size * sizeof(double));
  pass.plan(model, memory.data());
  const double work = double(size_t(lists.starts[rows.n]) * (8 * d + 100));
  // A chunk's sums are as large as the model, so it takes at least 2k rows to pay for merging them.
  const auto order = by_first_listed(rows.n, k, lists);
  const auto chunks = cut_chunks(rows.n, 2 * k, work / double(rows.n + 1) + 1);
  ordered_sum(job, job.threads_for(work), chunks.size(), size, total.doubles(),
              [&](size_t chunk, double* sums) {
                pass.accumulate(model, memory.data(), rows, order.data(), chunks[chunk], lists,
                                Buffer(pass.scratch_bytes(model)).data(), sums);
              });
  const double* sums = total.doubles();
  for (size_t c = 0; c < k; ++c, sums += 2 * width) {
    std::copy_n(sums, d, out.first + c * d);
    std::copy_n(sums + width, d, out.scatter + c * d);
  }
  std::copy_n(sums, k, out.counts);
  *out.loglik = sums[k], *out.log_certainty = sums[k + 1];
}

}  // namespace

bool shortlist(Job& job, const Rows& rows, const Model& model, Reach reach, int64_t* starts, int32_t* members,
               size_t room, double* totals) {
  const size_t k = model.k;
  const bool diagonal = model.form == Form::diagonal;
  const double work = double(k * (model.d * (diagonal ? 3 : model.d) + 20));
  const Planned planned(job.kernels, model);
  const auto chunks = cut_chunks(rows.n, kPiece, work);
  std::vector<std::vector<Pair>> found(chunks.size());
  std::atomic<size_t> pairs = 0;
  std::atomic<bool> failed = false;
  const auto list_chunk = [&](size_t chunk, double* sums) {
    const Buffer scratch(planned.plan->scratch_bytes), memory(kPiece * k * sizeof(Pair));
    Pair* const first = static_cast<Pair*>(memory.data());
    for (size_t begin = chunks[chunk].begin; begin < chunks[chunk].end && !failed; begin += kPiece) {
      const Range piece{begin, std::min(begin + kPiece, chunks[chunk].end)};
      Pair* const last = job.kernels.shortlist(planned.plan, rows, piece, reach, scratch.data(), first, sums);
      if (!last || (pairs += size_t(last - first)) > room) return void(failed = true);
      found[chunk].insert(found[chunk].end(), first, last);
    }
  };
  double sums[kListedPadding];
  ordered_sum(job, job.threads_for(work * double(rows.n)), chunks.size(), kListedPadding, sums, list_chunk);
  std::copy_n(sums, 2, totals);
  if (failed) return false;
  const size_t count = diagonal ? rows.n : k;
  const auto owner = diagonal ? &Pair::row : &Pair::component,
             member = diagonal ? &Pair::component : &Pair::row;
  std::fill_n(starts, count + 1, 0);
  for (const auto& part : found) {
    for (const Pair pair : part) ++starts[pair.*owner + 1];
  }
  std::partial_sum(starts, starts + count + 1, starts);
  std::vector<int64_t> next(starts, starts + count);
  for (const auto& part : found) {
    for (const Pair pair : part) members[next[pair.*owner]++] = pair.*member;
  }
  return true;
}

void accumulate(Job& job, const Rows& rows, const Model& model, Shortlists lists, const Stats& out) {
  (model.form == Form::diagonal ? accumulate_diagonal : accumulate_full)(job, rows, model, lists, out);
}

}  // namespace gaussmix
