#include "low_rank.hpp"

namespace gaussmix {
namespace {

// A chunk's sums are as large as the model, so it takes at least so many rows to pay for merging them.
constexpr size_t kLeastRows = 128;

double work_per_row(const LowRank& model) {
  return double(model.diagonal.k * (2 * (model.q + 2) * model.width + 200));
}

}  // namespace

size_t sums_of(const LowRank& model) {
  return model.diagonal.k * ((model.q + 2) * model.width + 4 + model.diagonal.n_levels) + 3;
}

void accumulate(Job& job, const Rows& rows, std::span<const LowRank> models, double* sums) {
  if (models.empty() || rows.n == 0) return;
  const LowRankPass& pass = job.kernels.low_rank;
  const size_t size = sums_of(models[0]);
  const auto chunks = cut_chunks(rows.n, kLeastRows, work_per_row(models[0]));
  const size_t threads = job.threads_for(work_per_row(models[0]) * double(rows.n * models.size()));
  const bool by_model = models.size() >= 4 * threads || chunks.size() == 1;
  parallel_for(job, by_model ? threads : 1, models.size(), [&](size_t m) {
    const Buffer memory(pass.plan(models[m], nullptr));
    pass.plan(models[m], memory.data());
    const size_t scratch = pass.scratch_bytes(models[m]);
    ordered_sum(job, by_model ? 1 : threads, chunks.size(), size, sums + m * size,
                [&](size_t chunk, double* to) {
                  pass.accumulate(models[m], memory.data(), rows, chunks[chunk], Buffer(scratch).data(), to);
                });
  });
}

void evaluate(Job& job, const Rows& rows, const LowRank& model, const Scores& out) {
  const LowRankPass& pass = job.kernels.low_rank;
  const Buffer memory(pass.plan(model, nullptr));
  pass.plan(model, memory.data());
  const auto chunks = cut_chunks(rows.n, kLeastRows, work_per_row(model));
  parallel_for(job, job.threads_for(work_per_row(model) * double(rows.n)), chunks.size(), [&](size_t chunk) {
    pass.evaluate(model, memory.data(), rows, chunks[chunk], Buffer(pass.scratch_bytes(model)).data(), out);
  });
}

}  // namespace gaussmix
