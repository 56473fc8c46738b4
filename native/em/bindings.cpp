// The loop, as gaussmix.engine calls it. Batches are taken apart into one record a model, and joined again.
#include <cstring>
#include <deque>

#include "../passes.hpp"
#include "../python.hpp"
#include "../ranges.hpp"
#include "loop.hpp"

namespace gaussmix::em {
namespace {

using Sizes = std::vector<size_t>;
constexpr const char* kWrongShape = "An array passed to the loop has the wrong shape.";

// The classes of gaussmix that results are made of. Like the module, they are never released.
struct Types {
  nb::handle empty, forms, components, moments, estimate, state;
} types;

template <class... Arguments>
nb::object call(nb::handle function, Arguments&&... arguments) {
  const nb::tuple all = nb::make_tuple(std::forward<Arguments>(arguments)...);
  PyObject* result =
      WithoutGil::surviving_exit([&] { return PyObject_CallObject(function.ptr(), all.ptr()); });
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

// A C-ordered array of one type. The buffer protocol is several times as quick as DLPack.
template <class T>
class View {
 public:
  explicit View(nb::handle array) {
    const auto take = [&](nb::handle from) {
      if (PyObject_GetBuffer(from.ptr(), &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT))
        return PyErr_Clear(), false;
      return std::strcmp(buffer.format, kFormat) == 0 || (PyBuffer_Release(&buffer), false);
    };
    if (!take(array))
      require(take(nb::module_::import_("numpy").attr("asarray")(array, kFormat, "C")), kWrongShape);
  }
  View(const View&) = delete;
  ~View() { PyBuffer_Release(&buffer); }

  static constexpr const char* kFormat = sizeof(T) == 1 ? "b" : "d";
  T* data() const { return static_cast<T*>(buffer.buf); }
  size_t size() const { return size_t(buffer.len) / sizeof(T); }
  size_t ndim() const { return size_t(buffer.ndim); }
  size_t shape(size_t axis) const { return require(axis < ndim(), kWrongShape), size_t(buffer.shape[axis]); }

 private:
  Py_buffer buffer;
};

// Some runs' records of one kind, such as their trials' estimates.
template <class Record>
using Batch = std::vector<Record*>;

template <class From, class Get>
auto batch_of(const From& records, Get get) {
  std::vector<std::remove_reference_t<decltype(get(*records[0]))>*> batch;
  for (auto* record : records) batch.push_back(&get(*record));
  return batch;
}

template <class Record, class T>
void read(nb::handle array, const Batch<Record>& batch, std::vector<T> Record::* field, size_t each) {
  const View<T> view(array);
  require(view.size() == batch.size() * each, kWrongShape);
  for (size_t i = 0; i < batch.size(); ++i)
    (batch[i]->*field).assign(view.data() + i * each, view.data() + (i + 1) * each);
}

template <class Record>
void read(nb::handle array, const Batch<Record>& batch, double Record::* field) {
  const View<double> view(array);
  require(view.size() == batch.size(), kWrongShape);
  for (size_t i = 0; i < batch.size(); ++i) batch[i]->*field = view.data()[i];
}

void read(nb::handle array, const Batch<Array>& batch) {
  const View<double> view(array);
  require(view.ndim() > 1 && view.shape(0) == batch.size(), kWrongShape);
  Sizes shape;
  for (size_t axis = 1; axis < view.ndim(); ++axis) shape.push_back(view.shape(axis));
  read(array, batch, &Array::values, view.size() / batch.size());
  for (Array* own : batch) own->shape = shape;
}

// Each known extra has the size that the steps rely on, for sums, moments or parameters.
template <class Record>
void read_extras(nb::handle extras, const Batch<Record>& batch, size_t tails, bool are_sums = false) {
  for (Record* record : batch) record->extras.clear();
  for (const auto [key, array] : nb::cast<nb::dict>(extras)) {
    const auto name = nb::cast<std::string>(key);
    read(array, batch_of(batch, [&](Record& record) -> Array& { return record.extras[name]; }));
    const auto [k, d, form] = batch[0]->shape;
    const auto& [shape, values] = batch[0]->extras[name];
    require(name == kTails      ? values.size() == k * tails && shape.size() == 1u + (tails > 1)
            : name == kLoadings ? form == Form::diagonal && shape.size() == 3 && shape[0] == k &&
                                      shape[1] > 0 && shape[2] == (are_sums ? d + shape[1] + 1 : d)
            : name == kSlopes   ? shape.size() == 3 && shape[0] == k && shape[1] > 0 && d > 0 &&
                                      shape[2] == d + 1 + (tails > 1) * shape[1] + are_sums
            : name == kGate     ? shape.size() == 2u + (tails > 1) && shape[0] == k && shape[1] > 1 &&
                                      (tails == 1 || shape[2] == shape[1] + 2)
            : name == kNoise    ? !values.empty()
                                : shape[0] > 0,
            kWrongShape);
  }
}

Form form_of(nb::handle form) {
  const int code = nb::cast<int>(form.attr("code"));
  require(code >= 0 && code <= int(Form::full), "There is no such form.");
  return Form(code);
}

template <class Record>
Shape read_means(nb::handle means, nb::handle form, const Batch<Record>& batch) {
  const View<double> view(means);
  const Shape shape{view.shape(1), view.shape(2), form_of(form)};
  require(shape.k > 0 && (shape.d > 0 || shape.diagonal()), kWrongShape);
  read(means, batch, &Record::means, shape.k * shape.d);
  for (Record* record : batch) record->shape = shape;
  return shape;
}

void read_moments(nb::handle from, const Batch<Moments>& batch, bool are_sums = false) {
  const Shape shape = read_means(from.attr(are_sums ? "first" : "means"), from.attr("form"), batch);
  read(from.attr("counts"), batch, &Moments::counts, shape.k);
  read(from.attr(are_sums ? "scatter" : "covs"), batch, &Moments::covs, shape.size());
  read_extras(from.attr("extras"), batch, are_sums ? 4 : 2, are_sums);
}

Shape read_components(nb::handle from, const Batch<Estimate>& batch) {
  const Shape shape = read_means(from.attr("means"), from.attr("form"), batch);
  read(from.attr("log_weights"), batch, &Estimate::log_weights, shape.k);
  read(from.attr("factors"), batch, &Estimate::factors, shape.size());
  read_extras(from.attr("extras"), batch, 1);
  return shape;
}

Batch<Array> memories(const Batch<Estimate>& batch) {
  return batch_of(batch, [](Estimate& estimate) -> Array& { return estimate.memory; });
}

void read_estimates(nb::handle from, const Batch<Estimate>& batch) {
  const Shape shape = read_components(from, batch);
  read(from.attr("weights"), batch, &Estimate::weights, shape.k);
  read(from.attr("covs"), batch, &Estimate::covs, shape.size());
  read(from.attr("status"), batch, &Estimate::status, shape.count());
  read(from.attr("penalty"), batch, &Estimate::penalty);
  read(from.attr("memory"), memories(batch));
  for (Estimate* estimate : batch) estimate->precisions.clear();
}

// An (m, ...) array whose rows `fill` writes.
template <class T = double, class Fill>
nb::object written(size_t m, const Sizes& shape, Fill fill) {
  nb::list sizes;
  sizes.append(m);
  for (const size_t size : shape) sizes.append(size);
  nb::object array = types.empty(sizes, View<T>::kFormat);
  const View<T> view(array);
  for (size_t i = 0, each = view.size() / m; i < m; ++i) fill(i, view.data() + i * each, each);
  return array;
}

template <class Record, class T>
nb::object joined(const Batch<Record>& batch, std::vector<T> Record::* field, const Sizes& shape) {
  return written<T>(batch.size(), shape, [&](size_t i, T* to, size_t each) {
    require((batch[i]->*field).size() == each, kWrongShape);
    std::copy_n((batch[i]->*field).data(), each, to);
  });
}

template <class Record>
nb::object joined(const Batch<Record>& batch, double Record::* field) {
  return written(batch.size(), {}, [&](size_t i, double* to, size_t) { *to = batch[i]->*field; });
}

nb::object joined(const Batch<Array>& batch) {
  return joined(batch, &Array::values, batch[0]->shape.empty() ? Sizes{0} : batch[0]->shape);
}

template <class Record>
nb::dict joined_extras(const Batch<Record>& batch) {
  nb::dict extras;
  for (const auto& first : batch[0]->extras)
    extras[first.first.c_str()] =
        joined(batch_of(batch, [&](Record& own) -> Array& { return own.extras[first.first]; }));
  return extras;
}

Sizes sizes_of(const Shape& shape) {
  return shape.diagonal() ? Sizes{shape.k, shape.d} : Sizes{shape.count(), shape.d, shape.d};
}

nb::object form_object(const Shape& shape) { return types.forms[int(shape.form)]; }

nb::object joined(const Batch<Moments>& batch) {
  const Shape& shape = batch[0]->shape;
  return call(types.moments, joined(batch, &Moments::counts, {shape.k}),
              joined(batch, &Moments::means, {shape.k, shape.d}),
              joined(batch, &Moments::covs, sizes_of(shape)), form_object(shape), joined_extras(batch));
}

nb::object joined_components(const Batch<Estimate>& batch) {
  const Shape& shape = batch[0]->shape;
  return call(types.components, joined(batch, &Estimate::log_weights, {shape.k}),
              joined(batch, &Estimate::means, {shape.k, shape.d}),
              joined(batch, &Estimate::factors, sizes_of(shape)), form_object(shape), joined_extras(batch));
}

nb::object joined(const Batch<Estimate>& batch) {
  const Shape& shape = batch[0]->shape;
  return call(
      types.estimate, joined(batch, &Estimate::weights, {shape.k}),
      joined(batch, &Estimate::means, {shape.k, shape.d}), joined(batch, &Estimate::covs, sizes_of(shape)),
      joined(batch, &Estimate::factors, sizes_of(shape)), joined(batch, &Estimate::log_weights, {shape.k}),
      joined(batch, &Estimate::penalty), joined(batch, &Estimate::status, {shape.count()}),
      joined(memories(batch)), form_object(shape), joined_extras(batch));
}

Batch<State> states(Runs runs, State Run::* which) {
  return batch_of(runs, [&](Run& run) -> State& { return run.*which; });
}
Batch<Estimate> estimates(const Batch<State>& batch) {
  return batch_of(batch, [](State& state) -> Estimate& { return state.estimate; });
}
Batch<Moments> moments(const Batch<State>& batch) {
  return batch_of(batch, [](State& state) -> Moments& { return state.moments; });
}

nb::object joined(const Batch<State>& batch) {
  return call(types.state, joined(estimates(batch)), joined(moments(batch)), joined(batch, &State::loglik),
              joined(batch, &State::log_certainty), joined(batch, &State::objective));
}

// One call from Python: a batch, and the loop that is to run it.
class Call {
 public:
  Loop loop;
  Batch<Run> runs;

  // `first` is an Estimate, Components or Moments.
  explicit Call(nb::handle first) {
    const View<double> means(first.attr("means"));
    m = means.shape(0), k = means.shape(1), d = means.shape(2);
    require(m > 0, "A batch needs a model.");
    storage.resize(m);
    for (size_t i = 0; i < m; ++i) storage[i].model = i, runs.push_back(&storage[i]);
  }

  // An array of `each` values, before which there may be an axis of models and then one of components.
  Parameter parameter(nb::handle given, size_t each) {
    if (given.is_none()) return {};
    const View<double>& view = held.emplace_back(given);
    if (view.size() == each) return {view.data()};
    const size_t models = view.shape(0), components = view.size() / std::max<size_t>(models * each, 1);
    require((models == 1 || models == m) && (components == 1 || components == k) &&
                view.size() == models * components * each,
            kWrongShape);
    return {view.data(), models > 1 ? components * each : 0, components > 1 ? each : 0};
  }

  void read_rule(nb::dict stages) {
    const auto get = [&](const char* name) {
      return stages.contains(name) ? nb::object(stages[name]) : nb::none();
    };
    Rule& rule = loop.rule;
    if (const auto family = get("family"); !family.is_none()) {
      rule.family = family_of(family), rule.form = form_of(stages["form"]);
      rule.added = nb::cast<double>(stages["added"]);
      rule.least_weight = nb::cast<double>(stages["least_weight"]);
      rule.floor = parameter(stages["floor"], d);
      const nb::object fixed = stages["fixed"];
      rule.fixed_weights = parameter(fixed[0], 1), rule.fixed_means = parameter(fixed[1], d);
      rule.fixed_covs = parameter(fixed[2], Shape{k, d, rule.form}.size());
      for (const nb::handle pull : nb::object(stages["pulls"])) rule.pulls.push_back(pull_of(pull));
    }
    if (const auto dof = get("dof"); !dof.is_none()) rule.dof = nb::cast<double>(dof);
    if (const auto noise = get("noise"); !noise.is_none()) {
      rule.noise = parameter(noise, rule.noise_size = last_size(noise));
    }
    if (const auto shares = get("shares"); !shares.is_none()) {
      rule.level_counts = nb::cast<Sizes>(stages["level_counts"]);
      for (const size_t count : rule.level_counts) rule.n_levels += count;
      rule.shares = parameter(shares, rule.n_levels), rule.smoothing = parameter(stages["smoothing"], 1);
    }
    require(!rule.noise || rule.noise_size > 2 * d + rule.n_levels, kWrongShape);
    if (const auto gate = get("gate"); !gate.is_none()) {
      const size_t q = rule.n_covariates = last_size(gate);
      rule.gate = parameter(gate, q * (q + 3));
      // The gate has the weights.
      for (Pull& pull : rule.pulls) pull.weight_rows = {};
    }
    if (const nb::handle update = get("update"); !update.is_none()) {
      loop.update = with_gil([this, update](Runs some) {
        const auto given =
            batch_of(some, [](Run& run) -> Moments& { return run.leaps ? run.leap : run.state.moments; });
        const auto memory = joined(memories(estimates(states(some, &Run::state))));
        read_estimates(call(update, places(some), joined(given), memory),
                       estimates(states(some, &Run::trial)));
        require_own(some[0]->trial.estimate.shape);
      });
    }
  }

  // Either the fields of a RowBlock and each model's range of them, or a function that takes a pass.
  void read_rows(nb::handle source) {
    if (nb::isinstance<nb::tuple>(source)) return read_block(source);
    loop.pass = with_gil([this, source](Runs some) {
      const auto trials = states(some, &Run::trial);
      const auto centres = some[0]->centres.empty()
                               ? nb::none()
                               : joined(Batch<Run>(some.begin(), some.end()), &Run::centres, {k, d});
      const auto sums = call(source, places(some), joined_components(estimates(trials)), centres);
      read_moments(sums, moments(trials), true);
      require(trials[0]->moments.shape == trials[0]->estimate.shape, kWrongShape);
      read(sums.attr("loglik"), trials, &State::loglik),
          read(sums.attr("log_certainty"), trials, &State::log_certainty);
    });
  }

  void read_watch(nb::handle watch) {
    if (watch.is_none()) return;
    loop.watch = [watch](size_t step, Runs some) {
      WithoutGil::suspended([&] {
        const auto ends = call(watch, step, joined(states(some, &Run::state)));
        if (!nb::bool_(ends)) return;
        for (Run* run : some) run->converged = run->state.objective > kFailed;
      });
    };
  }

  void require_own(const Shape& shape) const { require(shape.k == k && shape.d == d, kWrongShape); }

  static Family family_of(nb::handle family) {
    const auto code = nb::cast<std::string>(family.attr("code"));
    require(code.size() == 3, "There is no such family.");
    return {code[0], code[1], code[2], nb::cast<size_t>(family.attr("sweeps"))};
  }

 private:
  size_t m, k, d;
  std::vector<Run> storage;
  std::deque<View<double>> held;
  std::optional<Block> block;

  static size_t last_size(nb::handle array) {
    const View<double> view(array);
    return view.shape(view.ndim() - 1);
  }

  static Callback with_gil(Callback body) {
    return [body](Runs some) { WithoutGil::suspended([&] { body(some); }); };
  }

  // None for the whole batch.
  nb::object places(Runs some) const {
    if (some.size() == m) return nb::none();
    nb::list models;
    for (const Run* run : some) models.append(run->model);
    return nb::module_::import_("numpy").attr("array")(models);
  }

  Pull pull_of(nb::handle from) {
    const auto get = [&](const char* name, size_t each) { return parameter(from.attr(name), each); };
    const nb::object target = from.attr("target");
    const bool dense = !target.is_none() && View<double>(target).ndim() == 4;
    const Pull pull{get("rows", 1),
                    parameter(target, dense ? d * d : d),
                    get("mean_rows", 1),
                    get("mean", d),
                    get("blur", d),
                    get("weight_rows", 1),
                    get("offset", 1),
                    get("decorrelation", 1),
                    dense,
                    nb::cast<bool>(from.attr("divided")),
                    nb::cast<bool>(from.attr("revives"))};
    require(!pull.mean_rows || pull.mean || d == 0, "A pull on the means needs a mean.");
    return pull;
  }

  void read_block(nb::handle source) {
    const Rows rows = view(*(block = nb::cast<Block>(source[0])));
    const auto edges = nb::cast<Maybe<Edges>>(source[1]);
    const auto ranges = edges ? ranges_of(rows, *edges, m) : std::vector<Range>(m, {0, rows.n});
    // What the first pass reads, and what the rule will give the later ones.
    const Array* levels = find(storage[0].state.estimate.extras, kLevels);
    const Array* noise = find(storage[0].state.estimate.extras, kNoise);
    const size_t n_levels = levels ? levels->values.size() / k : loop.rule.n_levels;
    const bool has_rule = loop.rule.family || loop.update, has_start = storage[0].state.estimate.shape.k;
    require(rows.d == d && (!noise || noise->values.size() > 2 * d + n_levels), kWrongShape);
    require((n_levels > 0) == (rows.n_categories > 0) && (!has_rule || n_levels == loop.rule.n_levels) &&
                (!has_start || bool(levels) == (n_levels > 0)) && codes_below(rows, n_levels),
            "The rows' codes do not match the levels.");
    for (size_t i = 0; i < m; ++i) storage[i].rows = part_of(rows, ranges[i]);
  }
};

nb::tuple run(const Runner& runner, nb::handle source, nb::dict stages, nb::handle start, size_t max_iter,
              nb::handle allowed, bool accelerate, bool wary, nb::handle watch) {
  const Start kind = nb::isinstance(start, types.state)      ? Start::state
                     : nb::isinstance(start, types.estimate) ? Start::estimate
                                                             : Start::moments;
  const nb::object first = kind == Start::state ? nb::object(start.attr("estimate")) : nb::borrow(start);
  Call given(first);
  const auto batch = states(given.runs, &Run::state);
  kind == Start::moments ? read_moments(start, moments(batch)) : read_estimates(first, estimates(batch));
  if (kind == Start::state) {
    read_moments(start.attr("moments"), moments(batch)), given.require_own(batch[0]->moments.shape);
    read(start.attr("loglik"), batch, &State::loglik),
        read(start.attr("objective"), batch, &State::objective);
    read(start.attr("log_certainty"), batch, &State::log_certainty);
  }
  Loop& loop = given.loop;
  loop.max_iter = max_iter, loop.accelerate = accelerate, loop.wary = wary;
  given.read_rule(stages), given.read_rows(source), given.read_watch(watch);
  require(loop.rule.family || loop.update || (max_iter == 0 && kind != Start::moments), "Steps need a rule.");
  const Parameter allowances = given.parameter(allowed, 1);
  for (Run* own : given.runs) own->allowed = allowances.value(own->model);
  runner.run([&](Job& job) { loop.run(job, given.runs, kind); });
  size_t longest = 0;
  for (const Run* own : given.runs) longest = std::max(longest, own->history.size());
  const auto history = written(batch.size(), {longest}, [&](size_t i, double* to, size_t each) {
    std::fill(std::ranges::copy(given.runs[i]->history, to).out, to + each, NAN);
  });
  const auto converged = written<int8_t>(
      batch.size(), {}, [&](size_t i, int8_t* to, size_t) { *to = given.runs[i]->converged; });
  return nb::make_tuple(joined(batch), converged, history);
}

nb::object partition_moments(const Runner& runner, nb::callable pass, nb::handle components) {
  Call given(components);
  const auto trials = states(given.runs, &Run::trial);
  read_components(components, estimates(trials));
  given.loop.by_labels = true, given.read_rows(pass);
  runner.run([&](Job& job) { given.loop.expect(job, given.runs); });
  return joined(moments(trials));
}

nb::object maximise(const Runner& runner, nb::dict stages, nb::handle from, nb::handle memory) {
  Call given(from);
  const auto batch = states(given.runs, &Run::state);
  read_moments(from, moments(batch)), read(memory, memories(estimates(batch))), given.read_rule(stages);
  require(given.loop.rule.family || given.loop.update, "Steps need a rule.");
  runner.run([&](Job& job) { given.loop.maximise(job, given.runs); });
  return joined(estimates(states(given.runs, &Run::trial)));
}

nb::object adopted(const Runner& runner, nb::dict stages, nb::handle from) {
  Call given(from);
  const auto batch = estimates(states(given.runs, &Run::state));
  read_estimates(from, batch), given.read_rule(stages);
  runner.run([&](Job& job) {
    for (size_t i = 0; i < batch.size(); ++i) adopt(job, given.loop.rule, i, *batch[i]);
  });
  return joined(batch);
}

nb::object projected(const Runner& runner, nb::handle family, nb::handle from) {
  Call given(from);
  const auto batch = moments(states(given.runs, &Run::state));
  read_moments(from, batch);
  runner.run([&, own = Call::family_of(family)](Job& job) {
    for (Moments* one : batch) {
      Array memory;
      project(job, own, one->counts, one->shape, one->covs, memory);
    }
  });
  return joined(batch, &Moments::covs, sizes_of(batch[0]->shape));
}

}  // namespace

void bind(nb::module_& module) {
  module.def("use_records", [](nb::object forms, nb::object components, nb::object moments,
                               nb::object estimate, nb::object state) {
    types = {nb::object(nb::module_::import_("numpy").attr("empty")).release(),
             forms.release(),
             components.release(),
             moments.release(),
             estimate.release(),
             state.release()};
  });
  const auto in = nb::arg();
  nb::class_<Runner>(module, "Loop")
      .def("run", run, in, in, in, in, in, in, in, nb::arg().none())
      .def("partition_moments", partition_moments)
      .def("maximise", maximise)
      .def("adopt", adopted)
      .def("project", projected);
}

}  // namespace gaussmix::em
