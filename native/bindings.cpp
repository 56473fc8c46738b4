// The passes, as Python calls them. Shapes are checked here, since the kernels trust them; callers allocate
// the results.
#include "kmeans.hpp"
#include "low_rank.hpp"
#include "passes.hpp"
#include "python.hpp"
#include "ranges.hpp"
#include "shortlist.hpp"

using namespace gaussmix;

namespace {

// Log weights, means, factors, form, levels, degrees of freedom, noise and gate.
using Models = std::tuple<In, In, In, int, Maybe<In>, Maybe<In>, Maybe<In>, Maybe<In>>;

// For passes that write something for each row.
std::vector<Range> apart(std::vector<Range> ranges) {
  for (size_t i = 1; i < ranges.size(); ++i)
    require(ranges[i - 1].end <= ranges[i].begin, "These ranges must ascend, and must not overlap.");
  return ranges;
}

// About the multiply-adds of a row, which is enough to share ranges among threads.
double work_of(const Rows& rows, size_t k) { return double(k * (rows.d * (rows.d + 4) + 40) + 40); }

size_t stack_size(const Model& model) {
  return model.d * (model.form == Form::diagonal ? model.k
                    : model.form == Form::tied   ? model.d
                                                 : model.k * model.d);
}

std::vector<Model> models_of(const Rows& rows, const Models& arrays) {
  const auto& [log_weights, means, factors, code, levels, dofs, noise, gate] = arrays;
  require(log_weights.ndim() == 2 && log_weights.shape(1) > 0, "Components come in batches.");
  const size_t m = log_weights.shape(0), k = log_weights.shape(1), d = rows.d;
  require(code >= 0 && code <= int(Form::full), "There is no such form.");
  require(d > 0 || Form(code) == Form::diagonal, "A model without numeric columns is diagonal.");
  require(bool(levels) == (rows.n_categories > 0), "Codes and levels come together.");
  const size_t n_levels = levels && m ? levels->size() / (m * k) : 0;
  require(!m || codes_below(rows, n_levels), "A code passed to the kernel is out of range.");
  require(!dofs || std::none_of(dofs->data(), dofs->data() + dofs->size(), [](double x) { return x <= 0; }),
          "Degrees of freedom are positive.");
  std::vector<Model> models(m, Model{k, d, Form(code), nullptr, nullptr, nullptr, nullptr, nullptr});
  for (size_t i = 0; i < m; ++i) {
    models[i].log_weights = log_weights.data() + i * k;
    models[i].means = sized(means, m * k * d) + i * k * d;
    models[i].factors = sized(factors, m * stack_size(models[i])) + i * stack_size(models[i]);
    if (levels) models[i].levels = sized(levels, m * k * n_levels) + i * k * n_levels;
    models[i].n_levels = n_levels;
    models[i].error_width = rows.error_width;
    require(!rows.errors || !dofs, "A t takes no measurement errors.");
    models[i].bounded = rows.bounds_width > 0;
    require(!rows.bounds || (rows.bounds_width % 3 == 0 && !(dofs || rows.errors)),
            "Bounds come in threes, for Gaussians alone.");
    if (dofs) models[i].dofs = sized(dofs, m * k) + i * k;
    if (noise) models[i].noise = sized(noise, m * (1 + 2 * d + n_levels)) + i * (1 + 2 * d + n_levels);
    const size_t q = models[i].n_covariates = rows.n_covariates;
    require(!gate || q > 0, "A gate needs covariates.");
    if (gate) models[i].gate = sized(gate, m * k * (2 + 2 * q)) + i * k * (2 + 2 * q);
  }
  return models;
}

void require_component(const Model& model) {
  require(std::any_of(model.log_weights, model.log_weights + model.k, [](double w) { return w > -1e308; }),
          "Every component is absent.");
}

std::vector<LowRank> with_loadings(const Rows& rows, const Models& arrays, const In& loadings, size_t width) {
  require(loadings.ndim() == 4, "Loadings come in batches.");
  require(!rows.errors && !rows.bounds && !rows.covariates, "Loadings go with exact cells, and no gate.");
  const size_t q = loadings.shape(2);
  require(q > 0 && width % 16 == 0 && width > rows.d + q, "The sums are too narrow.");
  const auto diagonals = models_of(rows, arrays);
  std::vector<LowRank> models;
  for (const Model& model : diagonals) {
    require(model.form == Form::diagonal, "Loadings go with a diagonal.");
    const size_t each = model.k * q * model.d;
    models.push_back({model, sized(loadings, diagonals.size() * each) + models.size() * each, q, width});
  }
  return models;
}

Model plain_model(const Rows& rows, const Models& arrays) {
  const auto models = models_of(rows, arrays);
  require(models.size() == 1 && models[0].form != Form::tied && !models[0].dofs && !models[0].noise,
          "Shortlists are for one diagonal or full model of Gaussians.");
  require(rows.n < size_t(1) << 31 && (rows.d == 1 || rows.column_stride == (rows.single ? 4 : 8)),
          "Shortlists are for contiguous rows, fewer than 2^31.");
  return models[0];
}

size_t count_lists(const Rows& rows, const Model& model) {
  return model.form == Form::diagonal ? rows.n : model.k;
}

struct Engine : Runner {
  using Runner::Runner;

  void accumulate(Block block, Models arrays, Maybe<In> centres, Maybe<Dense<const int32_t>> labels,
                  bool single, Out counts, Out first, Out scatter, Out loglik, Out log_certainty,
                  Maybe<Out> levels, Maybe<Out> tails, Maybe<Out> noise, Maybe<Out> gate,
                  Maybe<Edges> edges) const {
    const Rows rows = view(block);
    auto models = models_of(rows, arrays);
    const size_t m = models.size(), k = std::get<0>(arrays).shape(1), d = rows.d;
    require(bool(levels) == (rows.n_categories > 0), "Codes and their counts come together.");
    const auto ranges = edges ? ranges_of(rows, *edges, m) : std::vector<Range>();
    const size_t n_labels = edges ? rows.n : m * rows.n;
    require_below(sized(labels, n_labels), n_labels, k);
    std::vector<Stats> out(m);
    for (size_t i = 0; i < m; ++i) {
      if (centres) models[i].centres = sized(centres, m * k * d) + i * k * d;
      if (labels) models[i].labels = labels->data() + (edges ? ranges[i].begin : i * rows.n);
      out[i] = {sized(counts, m * k) + i * k, sized(first, m * k * d) + i * k * d,
                sized(scatter, m * stack_size(models[i])) + i * stack_size(models[i]), sized(loglik, m) + i,
                sized(log_certainty, m) + i};
      if (levels) out[i].levels = sized(levels, m * k * models[i].n_levels) + i * k * models[i].n_levels;
      require(bool(tails) == bool(models[i].dofs) && bool(noise) == bool(models[i].noise) &&
                  bool(gate) == bool(models[i].gate) && !((tails || noise || gate) && (labels || single)),
              "Tails, noise and gates come with their sums, and with neither labels nor float32 lanes.");
      if (tails) out[i].tails = sized(tails, m * k * 4) + i * k * 4;
      if (noise) out[i].noise = sized(noise, m) + i;
      const size_t each = k * (rows.n_covariates + 1) * (rows.n_covariates + 3);
      if (gate) out[i].gate = sized(gate, m * each) + i * each;
    }
    run([&](Job& job) {
      if (!edges) return gaussmix::accumulate(job, rows, models, single && rows.single, out);
      each_range(job, rows, ranges, work_of(rows, k), [&](Job& own, size_t i, const Rows& part) {
        gaussmix::accumulate(own, part, {&models[i], 1}, false, {&out[i], 1});
      });
    });
  }

  void accumulate_low_rank(Block block, Models arrays, In loadings, size_t width, Maybe<In> centres,
                           Maybe<Dense<const int32_t>> labels, Out sums) const {
    const Rows rows = view(block);
    auto models = with_loadings(rows, arrays, loadings, width);
    const size_t m = models.size(), k = std::get<0>(arrays).shape(1);
    require_below(sized(labels, m * rows.n), m * rows.n, k);
    for (size_t i = 0; i < m; ++i) {
      if (centres) models[i].diagonal.centres = sized(centres, m * k * rows.d) + i * k * rows.d;
      if (labels) models[i].diagonal.labels = labels->data() + i * rows.n;
    }
    double* out = sized(sums, m ? m * sums_of(models[0]) : 0);
    run([&](Job& job) { gaussmix::accumulate(job, rows, models, out); });
  }

  void evaluate_low_rank(Block block, Models arrays, In loadings, size_t width, Out logpdf,
                         Maybe<Dense<int64_t>> labels, Maybe<Out> certainty, Maybe<Out> posterior,
                         Maybe<Out> filled, Maybe<Out> variances) const {
    const Rows rows = view(block);
    const auto models = with_loadings(rows, arrays, loadings, width);
    require(models.size() == 1 && bool(filled) == bool(variances), "Rows are scored by one model at a time.");
    const size_t n = rows.n, cells = n * rows.d;
    const Scores out{sized(logpdf, n),     sized(labels, n),
                     sized(certainty, n),  sized(posterior, n * models[0].diagonal.k),
                     sized(filled, cells), sized(variances, cells)};
    run([&](Job& job) { gaussmix::evaluate(job, rows, models[0], out); });
  }

  void evaluate(Block block, Models arrays, Out logpdf, Maybe<Dense<int64_t>> labels, Maybe<Out> certainty,
                Maybe<Out> posterior, Maybe<Out> filled, Maybe<Out> variances) const {
    const Rows rows = view(block);
    const auto models = models_of(rows, arrays);
    require(models.size() == 1 && bool(filled) == bool(variances), "Rows are scored by one model at a time.");
    require_component(models[0]);
    const size_t n = rows.n;
    const Scores out{sized(logpdf, n),          sized(labels, n),
                     sized(certainty, n),       sized(posterior, n * models[0].k),
                     sized(filled, n * rows.d), sized(variances, n * rows.d)};
    run([&](Job& job) { gaussmix::evaluate(job, rows, models[0], out); });
  }

  bool shortlist(RowArray array, Maybe<In> weights, Models arrays, size_t nearest, double margin,
                 Dense<int64_t> starts, Dense<int32_t> members, Out totals) const {
    const Rows rows = view(array, weights);
    const Model model = plain_model(rows, arrays);
    require(nearest <= kMostNearest, "Too many nearest components.");
    int64_t* first = sized(starts, count_lists(rows, model) + 1);
    double* sums = sized(totals, 2);
    return run([&](Job& job) {
      return gaussmix::shortlist(job, rows, model, {nearest, margin}, first, members.data(), members.size(),
                                 sums);
    });
  }

  void accumulate_listed(RowArray array, Maybe<In> weights, Models arrays, Maybe<In> centres,
                         Dense<const int64_t> starts, Codes members, Out counts, Out first, Out scatter,
                         Out loglik, Out log_certainty) const {
    const Rows rows = view(array, weights);
    Model model = plain_model(rows, arrays);
    const size_t k = model.k, count = count_lists(rows, model);
    const bool diagonal = model.form == Form::diagonal;
    model.centres = sized(centres, k * rows.d);
    const int64_t* at = sized(starts, count + 1);
    require(at[0] == 0 && std::is_sorted(at, at + count + 1), "The lists are out of order.");
    for (size_t i = 0; diagonal && i < count; ++i)
      require(size_t(at[i + 1] - at[i]) <= k, "A list is too long.");
    require_below(sized(members, size_t(at[count])), members.size(), diagonal ? k : rows.n);
    const Stats out{sized(counts, k), sized(first, k * rows.d), sized(scatter, stack_size(model)),
                    sized(loglik, 1), sized(log_certainty, 1)};
    run([&](Job& job) { gaussmix::accumulate(job, rows, model, {at, members.data()}, out); });
  }

  void evaluate_ranges(Block block, Models arrays, Edges edges, Out logpdf, Dense<int64_t> labels,
                       Out certainty) const {
    const Rows rows = view(block);
    const auto models = models_of(rows, arrays);
    const auto ranges = apart(ranges_of(rows, edges, models.size()));
    for (const Model& model : models) require_component(model);
    const Scores all{sized(logpdf, rows.n), sized(labels, rows.n), sized(certainty, rows.n), {}, {}, {}};
    const double work = work_of(rows, std::get<0>(arrays).shape(1));
    run([&](Job& job) {
      each_range(job, rows, ranges, work, [&](Job& own, size_t i, const Rows& part) {
        const size_t at = ranges[i].begin;
        gaussmix::evaluate(own, part, models[i],
                           {all.logpdf + at, all.labels + at, all.certainty + at, {}, {}, {}});
      });
    });
  }

  void survey_ranges(RowArray array, Maybe<In> weights, Edges edges, Out totals, Out columns) const {
    const Rows rows = view(array, weights);
    const size_t m = edges.size() / 2, d = rows.d;
    const auto ranges = ranges_of(rows, edges, m);
    double *counts = sized(totals, 3 * m), *sums = sized(columns, 3 * m * d);
    run([&](Job& job) {
      each_range(job, rows, ranges, work_of(rows, 1), [&](Job& own, size_t i, const Rows& part) {
        const Survey found =
            gaussmix::survey(own, part, sums + i * d, sums + (m + i) * d, sums + (2 * m + i) * d);
        counts[i] = found.n_rows, counts[m + i] = found.n_missing, counts[2 * m + i] = found.total;
      });
    });
  }

  void partition_ranges(RowArray array, Maybe<In> weights, Edges edges, In origins, In maps, size_t k,
                        In uniforms, Edges steps, Dense<int32_t> labels, Dense<uint64_t> hashes) const {
    const Rows rows = view(array, weights);
    require(maps.ndim() == 2 || (maps.ndim() == 3 && maps.shape(2) > 0), "Each range needs a map.");
    require(k > 1 && uniforms.ndim() == 2 && uniforms.shape(1) >= k, "Seeding needs draws for each centre.");
    const bool diagonal = maps.ndim() == 2;
    const size_t m = maps.shape(0), d = rows.d, width = diagonal ? d : maps.shape(2);
    const size_t count = uniforms.shape(0), draws = uniforms.shape(1), each = diagonal ? d : d * width;
    const auto ranges = apart(ranges_of(rows, edges, m));
    const double *origin = sized(origins, m * d), *map = sized(maps, m * each);
    const int64_t* step = sized(steps, count);
    int32_t* out = sized(labels, count * rows.n);
    uint64_t* hash = sized(hashes, count * m);
    run([&](Job& job) {
      each_range(job, rows, ranges, 4 * work_of(rows, k), [&](Job& own, size_t i, const Rows& part) {
        std::vector<Cutting> cuttings;
        for (size_t s = 0; s < count; ++s)
          cuttings.push_back({k, (draws - 1) / (k - 1), size_t(step[s]), uniforms.data() + s * draws,
                              out + s * rows.n + ranges[i].begin, hash + s * m + i});
        partition(own, part, {origin + i * d, map + i * each, width, diagonal}, cuttings);
      });
    });
  }

  std::tuple<double, double, double> survey(RowArray array, Maybe<In> weights, Out columns) const {
    const Rows rows = view(array, weights);
    double* out = sized(columns, 3 * rows.d);
    const Survey totals =
        run([&](Job& job) { return gaussmix::survey(job, rows, out, out + rows.d, out + 2 * rows.d); });
    return {totals.n_rows, totals.n_missing, totals.total};
  }

  void factorize(Out covs, Maybe<In> floor, Out factors, Dense<int8_t> status) const {
    require(covs.ndim() == 3 || (covs.ndim() == 4 && covs.shape(2) == covs.shape(3)),
            "Covariances come in stacks.");
    const size_t count = covs.shape(0) * covs.shape(1), d = covs.shape(2);
    const bool own_floors = floor && floor->ndim() > 1;
    const double* least = sized(floor, own_floors ? covs.shape(0) * d : d);
    double* to = sized(factors, covs.size());
    int8_t* outcome = sized(status, count);
    run([&](Job& job) {
      gaussmix::factorize(job, covs.data(), count, d, covs.ndim() == 3, least, to, outcome,
                          own_floors ? covs.shape(1) : 0);
    });
  }

  void line_sums(In weights, In means, In scales, In points, Out sums) const {
    require(weights.ndim() == 2, "Lines come as components by mixtures.");
    const size_t k = weights.shape(0), n = weights.shape(1);
    const bool shared = scales.size() == k;
    const Lines lines{k, n, weights.data(), sized(means, k * n), sized(scales, shared ? k : k * n), shared};
    const double* at = sized(points, n);
    double* out = sized(sums, 4 * n);
    run([&](Job& job) { job.kernels.line_sums(lines, at, out); });
  }

  void rectangles(In sides, In correlations, Out masses) const {
    const size_t n = correlations.size();
    const double* from = sized(sides, 6 * n);
    double* out = sized(masses, n);
    run([&](Job& job) { job.kernels.rectangles(n, from, correlations.data(), out); });
  }

  void left_out(In points, Edges starts, Edges classes, In tilts, In heights, In means, In precisions,
                double cutoff, Out shares, Out centres, Out variances) const {
    require(points.ndim() == 2 && starts.size() > 1 && heights.size() > 0, "Cells need rows and components.");
    const size_t n = points.shape(0), d = points.shape(1), k = heights.size(), columns = starts.size() - 1;
    const int64_t* start = starts.data();
    require(k % kLeftOutBand == 0 && start[0] == 0 && size_t(start[columns]) == d, "The layout is wrong.");
    size_t widest = 0;
    for (size_t j = 0; j < columns; ++j) {
      require(start[j] < start[j + 1], "Each column needs a coordinate.");
      widest = std::max(widest, size_t(start[j + 1] - start[j]));
    }
    require_below(sized(classes, n * columns), n * columns, tilts.size() / k);
    const LeftOut cells{n,
                        d,
                        k,
                        columns,
                        widest,
                        points.data(),
                        start,
                        classes.data(),
                        tilts.data(),
                        heights.data(),
                        sized(means, d * k),
                        sized(precisions, d * d * k),
                        cutoff};
    double* out[] = {sized(shares, columns * n * k), sized(centres, d * n * k), sized(variances, d * n * k)};
    run([&](Job& job) {
      const Buffer scratch(job.kernels.left_out_bytes(cells));
      job.kernels.left_out(cells, scratch.data(), out[0], out[1], out[2]);
    });
  }

  void seed_centres(RowArray array, Maybe<In> weights, In uniforms, Dense<int64_t> chosen) const {
    const Rows rows = view(array, weights);
    require(uniforms.ndim() == 2 && uniforms.shape(1) > 0, "Seeding needs draws for each centre.");
    const size_t k = uniforms.shape(0) + 1;
    require_below(sized(chosen, k), 1, rows.n);
    run([&](Job& job) {
      gaussmix::seed_centres(job, rows, k, uniforms.shape(1), uniforms.data(), chosen.data());
    });
  }

  void lloyd(RowArray array, Maybe<In> weights, Dense<const int64_t> chosen, size_t max_steps,
             double tolerance, Dense<int32_t> labels) const {
    const Rows rows = view(array, weights);
    require(chosen.size() > 0, "k-means needs a centre.");
    require_below(chosen.data(), chosen.size(), rows.n);
    int32_t* out = sized(labels, rows.n);
    run([&](Job& job) {
      gaussmix::lloyd(job, rows, chosen.size(), chosen.data(), max_steps, tolerance, out);
    });
  }
};

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // A daemon thread may hold an Engine at exit.
  module.def("targets", [] {
    std::vector<std::string> names;
    for (const Target& target : available_targets()) names.push_back(target.name);
    return names;
  });
  // A result must never be converted, since the kernel would then write into a copy.
  const auto in = nb::arg();
  const auto maybe = nb::arg().none();
  const auto out = nb::arg().noconvert();
  const auto maybe_out = nb::arg().noconvert().none();
  em::bind(module);
  bind_trees(module);
  nb::class_<Engine, Runner>(module, "Engine")
      .def(nb::init<const std::string&, size_t>())
      .def("accumulate", &Engine::accumulate, in, in, maybe, maybe, in, out, out, out, out, out, maybe_out,
           maybe_out, maybe_out, maybe_out, maybe)
      .def("evaluate_ranges", &Engine::evaluate_ranges, in, in, in, out, out, out)
      .def("survey_ranges", &Engine::survey_ranges, in, maybe, in, out, out)
      .def("partition_ranges", &Engine::partition_ranges, in, maybe, in, in, in, in, in, in, out, out)
      .def("evaluate", &Engine::evaluate, in, in, out, maybe_out, maybe_out, maybe_out, maybe_out, maybe_out)
      .def("accumulate_low_rank", &Engine::accumulate_low_rank, in, in, in, in, maybe, maybe, out)
      .def("evaluate_low_rank", &Engine::evaluate_low_rank, in, in, in, in, out, maybe_out, maybe_out,
           maybe_out, maybe_out, maybe_out)
      .def("shortlist", &Engine::shortlist, in, maybe, in, in, in, out, out, out)
      .def("accumulate_listed", &Engine::accumulate_listed, in, maybe, in, maybe, in, in, out, out, out, out,
           out)
      .def("survey", &Engine::survey, in, maybe, out)
      .def("factorize", &Engine::factorize, out, maybe, out, out)
      .def("line_sums", &Engine::line_sums, in, in, in, in, out)
      .def("rectangles", &Engine::rectangles, in, in, out)
      .def("left_out", &Engine::left_out, in, in, in, in, in, in, in, in, out, out, out)
      .def("seed_centres", &Engine::seed_centres, in, maybe, in, out)
      .def("lloyd", &Engine::lloyd, in, maybe, in, in, in, out);
  bind_tuner(module);
}
