#include "passes.hpp"

#include <algorithm>
#include <cmath>

namespace gaussmix {
namespace {

// In multiply-adds, roughly.
double work_per_row(const Rows& rows, const Model& model) {
  const double d = double(model.d), k = double(model.k), q = double(model.n_covariates);
  const double products = model.form == Form::full ? k * d * d : model.form == Form::tied ? d * d : 0;
  const double solving = !model.error_width ? 0 : products || model.error_width > model.d ? d * d + 40 : 40;
  return products + k * d * solving + k * (4 * d + 40) + 8 * d + 40 +
         double(rows.n_categories) * (4 * k + 20) + double(rows.bounds_width) * 100 * k +
         (model.gate ? k * (q * (q + 6) / 2 + 40) : 0);
}

// False where the route proved unfit, in which case it is changed for the next try.
bool try_accumulate(Job& job, size_t threads, const Rows& rows, const Model& model, Route& route,
                    const Stats& out) {
  const Mixture& lanes = route.single ? job.kernels.singles : job.kernels.doubles;
  const Buffer memory(lanes.plan_bytes(model, route));
  const Plan* plan = lanes.plan(model, route, memory.data());
  const auto chunks = cut_chunks(rows.n, plan->tile, work_per_row(rows, model));
  const Buffer total(plan->sums * sizeof(double));
  std::atomic<bool> gap = false;
  ordered_sum(job, threads, chunks.size(), plan->sums, total.doubles(), [&](size_t chunk, double* sums) {
    if (!gap && !lanes.accumulate(plan, rows, chunks[chunk], Buffer(plan->scratch_bytes).data(), sums))
      gap = true;
  });
  if (gap) {
    route = {.single = false, .gaps = true, .pooling = false};
    return false;
  }
  if (route.single && !std::all_of(total.doubles(), total.doubles() + plan->sums,
                                   [](double x) { return std::isfinite(x); })) {
    return route.single = false;
  }
  if (lanes.unpack(plan, total.doubles(), out)) return true;
  std::fill_n(out.scatter, model.d * model.d, 0.0);
  return route.pooling = false;
}

}  // namespace

bool codes_below(const Rows& rows, size_t n_levels) {
  uint32_t signs = 0;  // without an early exit, the loop runs in vectors
  for (const int32_t code : std::span(rows.codes, rows.n * rows.n_categories))
    signs |= (uint32_t(code) + 1) | (uint32_t(n_levels) - 1 - uint32_t(code));
  return n_levels < size_t(1) << 30 && signs >> 31 == 0;
}

double cell(const Rows& rows, size_t row, size_t column) {
  const char* at = rows.data + ptrdiff_t(row) * rows.row_stride + ptrdiff_t(column) * rows.column_stride;
  return rows.single ? *reinterpret_cast<const float*>(at) : *reinterpret_cast<const double*>(at);
}

void accumulate(Job& job, const Rows& rows, std::span<const Model> models, bool single,
                std::span<const Stats> out) {
  if (models.empty() || rows.n == 0) return;
  const double work = work_per_row(rows, models[0]) * double(rows.n + 100);
  const size_t threads = job.threads_for(work * double(models.size()));
  // Many small models go one to a thread; the chunks, and so the sums, are the same either way.
  const bool by_model =
      models.size() >= 4 * threads || (models.size() > 1 && job.threads_for(work / 4) < threads);
  std::atomic<bool> gaps = false;
  parallel_for(job, by_model ? threads : 1, models.size(), [&](size_t m) {
    const bool known = gaps || rows.bounds;
    Route route{.single = single && !known && !rows.codes && !rows.errors && !rows.covariates,
                .gaps = known,
                .pooling = !known};
    while (!try_accumulate(job, by_model ? 1 : threads, rows, models[m], route, out[m])) {
      if (route.gaps) gaps = true;
    }
  });
}

void evaluate(Job& job, const Rows& rows, const Model& model, const Scores& out) {
  const double work = work_per_row(rows, model) / 2;
  std::atomic<bool> complete = true;
  for (const bool gaps : {false, true}) {
    if (!gaps && rows.bounds) continue;
    const Route route{.single = false, .gaps = gaps, .pooling = false};
    const Buffer memory(job.kernels.doubles.plan_bytes(model, route));
    const Plan* plan = job.kernels.doubles.plan(model, route, memory.data());
    const auto chunks = cut_chunks(rows.n, plan->tile, work);
    parallel_for(job, job.threads_for(work * double(rows.n)), chunks.size(), [&](size_t chunk) {
      if (!gaps && !complete) return;
      if (!job.kernels.evaluate(plan, rows, chunks[chunk], Buffer(plan->scratch_bytes).data(), out))
        complete = false;
    });
    if (complete) return;
  }
}

void sum_over_rows(Job& job, const Rows& rows, size_t k, std::vector<double>& total,
                   Task<Range, void*, double*> add) {
  const double work = double(k * (rows.d + 4) + 8 * rows.d + 16);
  const auto chunks = cut_chunks(rows.n, job.kernels.tile, work);
  ordered_sum(job, job.threads_for(work * double(rows.n)), chunks.size(), total.size(), total.data(),
              [&](size_t chunk, double* sums) {
                add(chunks[chunk], Buffer(job.kernels.column_bytes * (rows.d + k + 2)).data(), sums);
              });
}

Survey survey(Job& job, const Rows& rows, double* observed, double* mean, double* squares) {
  size_t first = 0;
  while (rows.weights && first < rows.n && rows.weights[first] == 0) ++first;
  for (size_t j = 0; j < rows.d; ++j)
    mean[j] = first < rows.n && std::isfinite(cell(rows, first, j)) ? cell(rows, first, j) : 0;
  std::vector<double> sums(3 * (rows.d + 1) + 8);
  // The first row is usually centre enough. If it is far out, the sums cancel and are taken again.
  bool cancelled = true;
  for (int pass = 0; cancelled && pass < 3; ++pass) {
    sum_over_rows(job, rows, 1, sums, [&](Range range, void* scratch, double* to) {
      job.kernels.survey(rows, range, mean, scratch, to);
    });
    cancelled = false;
    for (size_t j = 0; j < rows.d; ++j) {
      const double* column = &sums[3 * (j + 1)];
      const double step = column[0] > 0 ? column[1] / column[0] : 0;
      observed[j] = column[0];
      mean[j] = column[0] > 0 ? mean[j] + step : 0;
      squares[j] = column[2] - step * column[1];
      cancelled |= column[2] > 64 * squares[j];
      if (squares[j] < 0) squares[j] = 0;
    }
  }
  return {sums[0], sums[1], sums[2]};
}

void factorize(Job& job, double* covs, size_t count, size_t d, bool diagonal, const double* floor,
               double* factors, int8_t* status, size_t each_floor) {
  const size_t size = diagonal ? d : d * d;
  const auto each = [&](size_t first, size_t last) {
    Scratch row(d);
    for (size_t i = first; i < last; ++i) {
      double *cov = covs + i * size, *factor = factors + i * size;
      const double* least = each_floor ? floor + i / each_floor * d : floor;
      int worst = diagonal ? 0 : job.kernels.factorize(cov, d, least, factor, row.data());
      for (size_t j = 0; diagonal && j < d; ++j)
        worst = std::max(worst,
                         job.kernels.factorize(cov + j, 1, least ? least + j : nullptr, factor + j, nullptr));
      status[i] = int8_t(worst);
      for (size_t j = 0; worst == 2 && j < size; ++j) factor[j] = diagonal || j % (d + 1) == 0;
    }
  };
  constexpr double kLot = 2e5;
  const double work = double(size) * double(diagonal ? 100 : d + 100);
  if (work * double(count) < kLot) return each(0, count);
  const size_t together = size_t(kLot / work) + 1;
  parallel_for(job, job.threads_for(work * double(count)), (count + together - 1) / together,
               [&](size_t lot) { each(lot * together, std::min(count, (lot + 1) * together)); });
}

}  // namespace gaussmix
