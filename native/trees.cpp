// A column's distribution given other columns, as one graph of small trees.
//
// Its classes are halved again and again. For each halving, one tree tests the other columns and ends in
// chances of taking the lower half. Each chance leads on to the trees of the two halves, or to a class.
#include <array>
#include <cmath>
#include <numeric>

#include "python.hpp"

namespace gaussmix {
namespace {

constexpr size_t kBins = 256, kSetBytes = kBins / 8;
// A node is (feature, test, first, second). A test below kBins sends the bins up to it first, and any
// other is kBins plus the number of a set of bins. A chance has no feature, and its test is in 1 / kCertain.
// A node that follows is a later one, or ~class.
constexpr int32_t kChance = -1, kCertain = 4096;
// Choosing among sets of bins gains about this many nats for each by luck.
constexpr double kLuckOfABin = 0.6;
// The first feature is a regression, which is known to matter. Fewer splits on it would blur the relation.
constexpr double kLuckOfTheTrend = 1.0;

using Bins = Dense<const uint8_t>;
using Node = std::array<int32_t, 4>;
using Set = std::array<uint8_t, kSetBytes>;

struct Grower {
  const uint8_t *features, *nominal;  // rows by features, and whether each one's bins have no order
  const int32_t* classes;
  const double* weights;
  size_t n_features, fewest;
  double penalty;
  std::vector<double> x_log_x;
  std::vector<Node> nodes = {};
  std::vector<Set> sets = {};
  std::vector<std::array<uint32_t, 2>> counts = {};  // features by bins, all zero between splits

  struct Split {
    double gain = 0;
    int32_t feature = kChance, threshold = -1;
    Set set = {};
  };

  double cost(uint32_t lower, uint32_t upper) const {
    return x_log_x[lower + upper] - x_log_x[lower] - x_log_x[upper];
  }

  Split best_split(const uint32_t* begin, const uint32_t* end, int32_t middle, uint32_t n_lower) {
    const uint32_t n = uint32_t(end - begin);
    for (const uint32_t* row = begin; row < end; ++row) {
      const uint8_t* own = features + *row * n_features;
      const size_t side = classes[*row] >= middle;
      for (size_t f = 0; f < n_features; ++f) ++counts[f * kBins + own[f]][side];
    }
    Split best;
    const double before = cost(n_lower, n - n_lower);
    for (size_t f = 0; f < n_features; ++f) {
      auto* count = &counts[f * kBins];
      uint8_t bins[kBins];
      size_t used = 0;
      for (size_t bin = 0; bin < kBins; ++bin) {
        bins[used] = uint8_t(bin);
        used += (count[bin][0] | count[bin][1]) != 0;
      }
      if (nominal[f]) {
        std::stable_sort(bins, bins + used, [&](uint8_t a, uint8_t b) {
          return uint64_t(count[a][0]) * count[b][1] < uint64_t(count[b][0]) * count[a][1];
        });
      }
      const double choice = nominal[f] ? kLuckOfABin * double(used - 1) : 0.5 * std::log(double(used));
      const double luck = f ? penalty + choice : kLuckOfTheTrend;
      uint32_t lower = 0, upper = 0;
      size_t cut = 0;
      for (size_t i = 1; i < used; ++i) {
        lower += count[bins[i - 1]][0], upper += count[bins[i - 1]][1];
        if (lower + upper < fewest || n - lower - upper < fewest) continue;
        const double gain = before - cost(lower, upper) - cost(n_lower - lower, n - n_lower - upper) - luck;
        if (gain > best.gain) best.gain = gain, cut = i;
      }
      if (cut) {
        best.feature = int32_t(f), best.threshold = nominal[f] ? -1 : (bins[cut - 1] + bins[cut] - 1) / 2;
        // A bin that no row here has goes with the most rows.
        uint32_t first = 0;
        for (size_t i = 0; i < cut; ++i) first += count[bins[i]][0] + count[bins[i]][1];
        const bool most_first = 2 * first > n;
        best.set.fill(most_first ? 255 : 0);
        for (size_t i = most_first ? cut : 0; i < (most_first ? used : cut); ++i) {
          best.set[bins[i] / 8] ^= uint8_t(1 << bins[i] % 8);
        }
      }
      for (size_t i = 0; i < used; ++i) count[bins[i]] = {0, 0};
    }
    return best;
  }

  // The tree that parts these rows' classes at `middle`. Its chances are left without what follows them.
  void grow(uint32_t* begin, uint32_t* end, int32_t middle) {
    struct Task {
      uint32_t *begin, *end;
      size_t parent, side;
    };
    for (std::vector<Task> tasks{{begin, end, 0, 0}}; !tasks.empty();) {
      const Task task = tasks.back();
      tasks.pop_back();
      if (task.side) nodes[task.parent][task.side] = int32_t(nodes.size());
      const uint32_t n = uint32_t(task.end - task.begin);
      uint32_t n_lower = 0;
      double lower = 0, total = 0;
      for (const uint32_t* row = task.begin; row < task.end; ++row) {
        total += weights[*row];
        if (classes[*row] < middle) ++n_lower, lower += weights[*row];
      }
      const bool may_gain = n >= 2 * fewest && cost(n_lower, n - n_lower) > kLuckOfTheTrend;
      const Split split = may_gain ? best_split(task.begin, task.end, middle, n_lower) : Split{};
      if (split.feature == kChance) {
        const long chance = std::lround(kCertain * lower / total);
        nodes.push_back(
            {kChance, std::clamp(int32_t(chance), int32_t(n_lower > 0), kCertain - (n_lower < n)), 0, 0});
        continue;
      }
      uint32_t* cut = std::stable_partition(task.begin, task.end, [&](uint32_t row) {
        const uint8_t bin = features[row * n_features + size_t(split.feature)];
        return split.threshold < 0 ? split.set[bin / 8] >> bin % 8 & 1 : bin <= split.threshold;
      });
      tasks.push_back({cut, task.end, nodes.size(), 3});
      tasks.push_back({task.begin, cut, nodes.size(), 2});
      nodes.push_back(
          {split.feature, split.threshold < 0 ? int32_t(kBins + sets.size()) : split.threshold, 0, 0});
      if (split.threshold < 0) sets.push_back(split.set);
    }
  }

  // The first node for rows that are sorted by class. They are halved as evenly as their classes allow.
  int32_t halve(const uint32_t* begin, const uint32_t* end) {
    if (classes[*begin] == classes[end[-1]]) return ~classes[*begin];
    const uint32_t* half = begin + (end - begin) / 2;
    const auto [low, high] =
        std::equal_range(begin, end, *half, [&](uint32_t a, uint32_t b) { return classes[a] < classes[b]; });
    const uint32_t* cut = low == begin || (high != end && high - half < half - low) ? high : low;
    const size_t root = nodes.size();
    std::vector<uint32_t> rows(begin, end);
    grow(rows.data(), rows.data() + rows.size(), classes[*cut]);
    const size_t last = nodes.size();
    const int32_t first = halve(begin, cut), second = halve(cut, end);
    for (size_t i = root; i < last; ++i) {
      if (nodes[i][0] == kChance) nodes[i][2] = first, nodes[i][3] = second;
    }
    return int32_t(root);
  }
};

template <class T>
nb::bytes as_bytes(const std::vector<T>& items) {
  return nb::bytes(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T));
}

std::tuple<nb::bytes, nb::bytes> grow_trees(Bins features, Bins nominal, Codes classes, In weights,
                                            size_t fewest, double penalty) {
  const size_t n = classes.size(), p = nominal.size();
  require(n > 0 && n < INT32_MAX / 4, "Trees need some rows, and not too many.");
  require_below(classes.data(), n, INT32_MAX);
  Grower grower{
      sized(features, n * p),    nominal.data(), classes.data(), sized(weights, n), p, fewest, penalty,
      std::vector<double>(n + 1)};
  {
    WithoutGil released;
    for (size_t i = 1; i <= n; ++i) grower.x_log_x[i] = double(i) * std::log(double(i));
    grower.counts.resize(p * kBins);
    std::vector<uint32_t> rows(n);
    std::iota(rows.begin(), rows.end(), 0);
    std::stable_sort(rows.begin(), rows.end(),
                     [&](uint32_t a, uint32_t b) { return grower.classes[a] < grower.classes[b]; });
    const int32_t root = grower.halve(rows.data(), rows.data() + n);
    if (root < 0) grower.nodes.push_back({kChance, kCertain, root, root});
  }
  return {as_bytes(grower.nodes), as_bytes(grower.sets)};
}

// `features` is features by rows here, as they are drawn. One uniform number serves all of a row's chances.
void draw_classes(Codes graph, Bins sets, Bins features, In uniforms, Dense<int32_t> classes) {
  const size_t n = classes.size(), n_nodes = graph.size() / 4;
  require(n_nodes > 0 && features.ndim() == 2 && features.shape(1) == n,
          "Give some nodes, and each row's bins.");
  const int32_t* nodes = sized(graph, 4 * n_nodes);
  const double* uniform = sized(uniforms, n);
  for (size_t i = 0; i < n_nodes; ++i) {
    const int32_t* node = nodes + 4 * i;
    const auto follows = [&](int32_t next) {
      return next < 0 || (size_t(next) > i && size_t(next) < n_nodes);
    };
    const size_t tests = node[0] == kChance ? kCertain + 1 : kBins + sets.size() / kSetBytes;
    require((node[0] == kChance || size_t(node[0]) < features.shape(0)) && size_t(node[1]) < tests &&
                follows(node[2]) && follows(node[3]),
            "A tree is not as `save` wrote it. Undo any edit.");
  }
  const uint8_t *bins = features.data(), *members = sets.data();
  int32_t* out = classes.data();
  WithoutGil released;
  for (size_t row = 0; row < n; ++row) {
    // The uniform number, less the start of the stretch that is left, and that stretch.
    double place = uniform[row], width = 1;
    int32_t at = 0;
    do {
      const int32_t* node = nodes + 4 * size_t(at);
      bool first;
      if (node[0] == kChance) {
        const double lower = width * node[1] / kCertain;
        first = place < lower || node[1] == kCertain;
        place -= first ? 0 : lower, width = first ? lower : width - lower;
      } else {
        const size_t bin = bins[size_t(node[0]) * n + row], test = size_t(node[1]);
        first = test < kBins ? bin <= test : members[(test - kBins) * kSetBytes + bin / 8] >> bin % 8 & 1;
      }
      at = node[3 - first];
    } while (at >= 0);
    out[row] = ~at;
  }
}

}  // namespace

void bind_trees(nb::module_& module) {
  const auto in = nb::arg();
  module.def("grow_trees", grow_trees);
  module.def("draw_classes", draw_classes, in, in, in, in, nb::arg().noconvert());
}

}  // namespace gaussmix
