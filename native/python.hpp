// What the files that see Python share: arrays, rows, and the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "dispatch.hpp"
#include "pool.hpp"

namespace nb = nanobind;

namespace gaussmix {

using RowArray = nb::ndarray<nb::ro, nb::ndim<2>, nb::device::cpu>;
template <class T>
using Dense = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using In = Dense<const double>;
using Out = Dense<double>;
template <class T>
using Maybe = std::optional<T>;
using Codes = Dense<const int32_t>;
using Edges = Dense<const int64_t>;
// The fields of gaussmix.tables.RowBlock.
using Block = std::tuple<RowArray, Maybe<In>, Maybe<Codes>, Maybe<Codes>, Maybe<In>, Maybe<In>, Maybe<In>>;

inline void require(bool holds, const char* message) {
  if (!holds) throw nb::value_error(message);
}

template <class T>
T* sized(const Dense<T>& array, size_t size) {
  require(array.size() == size, "An array passed to the kernel has the wrong size.");
  return array.data();
}

template <class T>
T* sized(const Maybe<Dense<T>>& array, size_t size) {
  return array ? sized(*array, size) : nullptr;
}

template <class T>
void require_below(const T* values, size_t count, size_t limit) {
  require(!values || std::all_of(values, values + count, [&](T value) { return size_t(value) < limit; }),
          "An index passed to the kernel is out of range.");
}

inline Rows view(const RowArray& array, const Maybe<In>& weights,
                 const Maybe<Dense<const int32_t>>& codes = {}) {
  const bool single = array.dtype() == nb::dtype<float>();
  require((single || array.dtype() == nb::dtype<double>()) && (array.shape(1) > 0 || codes),
          "Rows must be float32 or float64, with at least one column.");
  require(!codes || codes->ndim() == 2, "Codes come as rows by columns.");
  const size_t n_categories = codes ? codes->shape(1) : 0;
  const ptrdiff_t size = single ? 4 : 8;
  return {static_cast<const char*>(array.data()),
          ptrdiff_t(array.stride(0)) * size,
          ptrdiff_t(array.stride(1)) * size,
          array.shape(0),
          array.shape(1),
          single,
          sized(weights, array.shape(0)),
          sized(codes, array.shape(0) * n_categories),
          n_categories};
}

inline Rows view(const Block& block) {
  const auto& [values, weights, codes, labels, errors, bounds, covariates] = block;
  Rows rows = view(values, weights, codes);
  rows.labels = sized(labels, rows.n);
  if (errors) rows.error_width = errors->ndim() == 3 ? rows.d * rows.d : rows.d;
  rows.errors = sized(errors, rows.n * rows.error_width);
  if (bounds && rows.n) rows.bounds_width = bounds->size() / rows.n;
  rows.bounds = sized(bounds, rows.n * rows.bounds_width);
  require(!covariates || covariates->ndim() == 2, "Covariates come as rows by terms.");
  rows.n_covariates = covariates ? covariates->shape(1) : 0;
  rows.covariates = sized(covariates, rows.n * rows.n_covariates);
  return rows;
}

inline std::vector<Range> ranges_of(const Rows& rows, const Edges& edges, size_t count) {
  const int64_t* edge = sized(edges, 2 * count);
  std::vector<Range> ranges(count);
  for (Range& range : ranges) {
    range = {size_t(edge[0]), size_t(edge[1])}, edge += 2;
    require(range.begin <= range.end && range.end <= rows.n, "A range lies outside the rows.");
  }
  return ranges;
}

// Lets other Python threads run for as long as it lives.
class WithoutGil {
 public:
  WithoutGil() { state = PyEval_SaveThread(); }
  ~WithoutGil() { take_gil(); }

  static bool signalled() {
    take_gil();
    const bool raised = PyErr_CheckSignals() != 0;
    state = PyEval_SaveThread();
    return raised;
  }

  // Runs `body` with the GIL, on the thread that gave it up.
  template <class Body>
  static void suspended(Body body) {
    take_gil();
    try {
      body();
    } catch (const std::exception&) {
      state = PyEval_SaveThread();
      throw;
    }
    state = PyEval_SaveThread();
  }

  // Before 3.14, Python ends a daemon thread that asks for the GIL at exit, by unwinding its stack.
  // That would abort the process, so the thread waits here for the end instead.
  template <class Call>
  static auto surviving_exit(Call call) {
    try {
      return call();
    } catch (...) {
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

 private:
  static inline thread_local PyThreadState* state;

  static void take_gil() {
    surviving_exit([] { PyEval_RestoreThread(state); });
  }
};

// An instruction set and a number of threads.
struct Runner {
  const Kernels* kernels = nullptr;
  size_t threads;

  Runner(const std::string& name, size_t most_threads) : threads(std::max<size_t>(most_threads, 1)) {
    for (const Target& target : available_targets()) {
      if (target.name == name) kernels = target.kernels;
    }
    require(kernels, "This machine does not have that instruction set.");
  }

  // Runs body(job) without the GIL.
  template <class Body>
  auto run(Body body) const {
    try {
      WithoutGil released;
      Job job(*kernels, threads, WithoutGil::signalled);
      return body(job);
    } catch (Interrupted) {
      throw nb::python_error();
    }
  }
};

void bind_trees(nb::module_& module);

namespace em {
void bind(nb::module_& module);
}

void bind_tuner(nb::module_& module);

}  // namespace gaussmix
