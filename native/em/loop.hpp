// The EM loop. It never sees a row.
#pragma once

#include <span>

#include "acceleration.hpp"
#include "maximisation.hpp"

namespace gaussmix::em {

// One model on its way.
struct Run {
  size_t model = 0;    // its place in the batch
  Rows rows{};         // for the kernel's passes
  double allowed = 0;  // the nats that it may leave; 0 takes every step
  State state;
  Vector history;
  bool converged = false;

  // The step in hand.
  State trial;
  Moments leap;
  Accelerator accelerator;
  bool leaps = false;
  Vector centres;  // of a pass that is taken again; empty for the means

  // Exchanges the memory that steps work in.
  void swap_memory(Run& other);
  const Moments& given() const { return leaps ? leap : state.moments; }
  const Vector& about() const { return centres.empty() ? trial.estimate.means : centres; }
};

using Runs = std::span<Run* const>;
using Callback = std::function<void(Runs)>;

enum class Start { moments, estimate, state };

// Without callbacks, each model runs to its end on one thread. With any, the models go in step.
struct Loop {
  Rule rule;
  size_t max_iter = 0;
  bool accelerate = false, wary = false;
  bool by_labels = false;  // whether the pass follows a partition, and so has no objective

  Callback pass;                                 // leaves sums in each trial
  Callback update;                               // fits the Gaussians of each trial
  std::function<void(size_t step, Runs)> watch;  // may mark runs as converged

  void run(Job& job, Runs runs, Start start) const;
  // From the given moments to the trial's estimate, and from that to the trial's moments.
  void maximise(Job& job, Runs runs) const;
  void expect(Job& job, Runs runs) const;

 private:
  void climb(Job& job, Job& caller, Runs runs, Start start) const;
};

}  // namespace gaussmix::em
