#include "kmeans.hpp"

#include <algorithm>
#include <limits>

#include "passes.hpp"

namespace gaussmix {
namespace {

double weight_of(const Rows& rows, size_t row) { return rows.weights ? rows.weights[row] : 1; }

std::vector<double> copy_rows(const Rows& rows, const int64_t* chosen, size_t count) {
  std::vector<double> points(count * rows.d);
  for (size_t i = 0; i < points.size(); ++i) points[i] = cell(rows, size_t(chosen[i / rows.d]), i % rows.d);
  return points;
}

// For each target, the first row at which the running sum of weight × closest reaches it.
void search_running_sum(const Rows& rows, const double* closest, const std::vector<double>& targets,
                        int64_t* found) {
  std::vector<size_t> order(targets.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = i;
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return targets[a] < targets[b]; });
  auto term = [&](size_t row) { return weight_of(rows, row) * closest[row]; };
  size_t row = 0;
  double before = 0;
  for (const size_t i : order) {
    // Four rows at a stride keep the chain of additions short.
    for (double next; row + 4 < rows.n; row += 4, before = next) {
      next = before + ((term(row) + term(row + 1)) + (term(row + 2) + term(row + 3)));
      if (next >= targets[i]) break;
    }
    while (row + 1 < rows.n && before + term(row) < targets[i]) before += term(row++);
    found[i] = int64_t(row);
  }
}

// Gives each empty cluster the row farthest from its own centre. Clusters are rows, weight, Σ (x − origin).
void refill(const Rows& rows, const int32_t* labels, const std::vector<double>& centres, const double* origin,
            std::vector<double>& clusters) {
  const size_t d = rows.d;
  std::vector<double> distances;
  for (size_t c = 0; c < centres.size() / d; ++c) {
    if (clusters[c * (d + 2)] > 0) continue;
    for (size_t i = distances.size(); i < rows.n; ++i) {
      double squares = 0;
      for (size_t j = 0; j < d; ++j) {
        const double apart = cell(rows, i, j) - centres[size_t(labels[i]) * d + j];
        squares += apart * apart;
      }
      distances.push_back(weight_of(rows, i) > 0 ? squares : 0);
    }
    const size_t row = size_t(std::max_element(distances.begin(), distances.end()) - distances.begin());
    if (distances[row] == 0) return;
    distances[row] = 0;
    double *to = &clusters[c * (d + 2)], *from = &clusters[size_t(labels[row]) * (d + 2)];
    to[0] = 1, to[1] = weight_of(rows, row);
    for (size_t j = 0; j < d; ++j) to[2 + j] = to[1] * (cell(rows, row, j) - origin[j]);
    for (size_t j = 0; j < d + 2; ++j) from[j] -= to[j];
  }
}

}  // namespace

void seed_centres(Job& job, const Rows& rows, size_t k, size_t trials, const double* uniforms,
                  int64_t* chosen) {
  std::vector<double> closest(rows.n, std::numeric_limits<double>::max());
  auto potentials = [&](const int64_t* candidates, size_t count, bool keep) {
    const auto points = copy_rows(rows, candidates, count);
    std::vector<double> sums(count);
    sum_over_rows(job, rows, count, sums, [&](Range range, void* scratch, double* to) {
      job.kernels.potentials(rows, range, {points.data(), count}, closest.data(), keep, scratch, to);
    });
    return sums;
  };
  std::vector<int64_t> candidates(trials);
  std::vector<double> targets(trials);
  for (size_t c = 1; c < k; ++c) {
    const double potential = potentials(chosen + c - 1, 1, true)[0];
    for (double& target : targets) target = *uniforms++ * potential;
    search_running_sum(rows, closest.data(), targets, candidates.data());
    const auto left = trials > 1 ? potentials(candidates.data(), trials, false) : std::vector<double>(1);
    chosen[c] = candidates[size_t(std::min_element(left.begin(), left.end()) - left.begin())];
    job.check();
  }
}

void lloyd(Job& job, const Rows& rows, size_t k, const int64_t* chosen, size_t max_steps, double tolerance,
           int32_t* labels) {
  const size_t d = rows.d;
  auto centres = copy_rows(rows, chosen, k);
  const auto origin = copy_rows(rows, chosen, 1);
  std::vector<double> clusters(k * (d + 2)), changes(1 + clusters.size()), refilled;
  std::fill_n(labels, rows.n, -1);
  for (bool last = max_steps == 0;;) {
    sum_over_rows(job, rows, k, changes, [&](Range range, void* scratch, double* to) {
      job.kernels.assign(rows, range, {centres.data(), k}, origin.data(), labels, scratch, to);
    });
    if (last || changes[0] == 0) return;
    for (size_t i = 0; i < clusters.size(); ++i) clusters[i] += changes[1 + i];
    refilled = clusters;
    refill(rows, labels, centres, origin.data(), refilled);
    double moved = 0;
    for (size_t c = 0; c < k; ++c) {
      const double* cluster = &refilled[c * (d + 2)];
      for (size_t j = 0; cluster[0] > 0 && cluster[1] > 0 && j < d; ++j) {
        const double centre = origin[j] + cluster[2 + j] / cluster[1], step = centre - centres[c * d + j];
        moved += step * step;
        centres[c * d + j] = centre;
      }
    }
    last = moved <= tolerance || --max_steps == 0;
    job.check();
  }
}

}  // namespace gaussmix
