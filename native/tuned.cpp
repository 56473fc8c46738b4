// Python's way to the tuned members' kernel. It checks shapes, since the kernel trusts them.
#include "python.hpp"

namespace gaussmix {
namespace {

using Singles = Dense<const float>;
// The fields of gaussmix.learning.terms.Features.
using FeatureArrays = std::tuple<Codes, Singles, Codes, size_t, size_t, size_t>;

TunedRows rows_of(const FeatureArrays& arrays) {
  const auto& [places, values, term_of, features, terms, classes] = arrays;
  require(places.ndim() == 2, "Features come as rows by slots.");
  const size_t n = places.shape(0), slots = places.shape(1),
               outputs = classes ? (classes + 15) / 16 * 16 : 16;
  require_below(places.data(), n * slots, features);
  require_below(sized(term_of, slots), slots, terms);
  return {
      n, slots, features, terms, outputs, classes, places.data(), sized(values, n * slots), term_of.data()};
}

size_t size_of(const TunedRows& in) {
  return (in.features + kTunedWidth + 1 + 2 * in.outputs) * kTunedWidth + in.outputs + 16 + in.terms;
}

struct Tuner : Runner {
  explicit Tuner(const Runner& runner) : Runner(runner) {}

  // Each row of `terms` has a column, a kind, a number of knots, a period and a unit.
  void encode(In rows, In terms, In knots, In heights, Dense<int32_t> places, Dense<float> values) const {
    require(rows.ndim() == 2 && terms.ndim() == 2 && terms.shape(1) == 5 && places.ndim() == 2,
            "The shapes are wrong.");
    const size_t n = rows.shape(0), d = rows.shape(1), slots = places.shape(1);
    sized(places, n * slots), sized(values, n * slots), sized(heights, knots.size());
    size_t slot = 0, knot = 0, feature = 0;
    for (const double* own = terms.data(); own < terms.data() + terms.size(); own += 5) {
      require(own[0] >= 0 && own[0] < d && own[1] >= 0 && own[1] < 3 && own[2] >= 1 + (own[1] < 2),
              "A term is wrong.");
      const Term term{TermKind(int(own[1])), feature, size_t(own[2]), own[3], own[4], knots.data() + knot,
                      heights.data() + knot};
      const size_t width = 1 + (term.kind == TermKind::hats);
      require(slot + width <= slots && (knot += term.count) <= knots.size(),
              "The terms do not fit their arrays.");
      if (n)
        kernels->tuned.encode(term, n, rows.data() + size_t(own[0]), d, slots, places.data() + slot,
                              values.data() + slot);
      slot += width;
      feature += term.kind == TermKind::line ? 2 : term.count + 2 * (term.kind == TermKind::codes);
    }
  }

  void view(FeatureArrays arrays, Singles parameters, Dense<double> views) const {
    const TunedRows in = rows_of(arrays);
    const float* from = sized(parameters, size_of(in));
    double* out = sized(views, in.n * 2 * kTunedWidth);
    run([&](Job& job) {
      const Buffer scratch(job.kernels.tuned.view_bytes(in));
      job.kernels.tuned.view(in, from, scratch.data(), out);
    });
  }

  double tune(FeatureArrays arrays, Codes rows, Singles rates, Singles targets, Singles weights,
              Singles paces, Codes column_of, std::tuple<uint64_t, float, float, float> settings,
              Dense<float> parameters, Dense<float> firsts, Dense<float> seconds) const {
    const TunedRows in = rows_of(arrays);
    require(rows.ndim() == 2 && rows.shape(1) % 64 == 0, "Batches come in multiples of 64 rows.");
    require_below(rows.data(), rows.size(), in.n);
    const float* y = sized(targets, in.n);
    require(!in.classes || std::all_of(y, y + in.n, [&](float c) { return c >= 0 && c < in.classes; }),
            "A class is out of range.");
    const auto [seed, masked, of_squares, least] = settings;
    const Tuning how{rows.shape(0),
                     rows.shape(1),
                     seed,
                     rows.data(),
                     sized(column_of, in.slots),
                     sized(rates, rows.shape(0)),
                     y,
                     sized(weights, in.n),
                     sized(paces, in.features),
                     masked,
                     of_squares,
                     least};
    float* state[] = {sized(parameters, size_of(in)), sized(firsts, size_of(in)),
                      sized(seconds, size_of(in))};
    return run([&](Job& job) {
      const Buffer scratch(job.kernels.tuned.tune_bytes(in));
      return job.kernels.tuned.tune(in, how, scratch.data(), state[0], state[1], state[2]);
    });
  }
};

}  // namespace

void bind_tuner(nb::module_& module) {
  const auto in = nb::arg();
  const auto out = nb::arg().noconvert();
  nb::class_<Tuner>(module, "Tuner")
      .def(nb::init<const Runner&>())
      .def("encode", &Tuner::encode, in, in, in, in, out, out)
      .def("view", &Tuner::view, in, in, out)
      .def("tune", &Tuner::tune, in, in, in, in, in, in, in, in, out, out, out);
}

}  // namespace gaussmix
