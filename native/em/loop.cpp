#include "loop.hpp"

#include "expectation.hpp"

namespace gaussmix::em {
namespace {

// The steps that a run is guessed to take, to tell whether it is worth a thread.
constexpr size_t kUsualSteps = 10;

// What rounding does to the objective when a covariance stands on the floor: a share of it, and nats a row.
constexpr double kRounding = 1e-8, kRoundingARow = 3e-7;
// What is left is at most a plain step's gain times EM's slowness, 1 / (1 − rate). A quick part of the
// convergence can hide a slow one, which is taken to be the first of these. A wary run takes the second,
// which overlapping clusters reach, or a share of the rows: a slower direction is too flat to hold many nats.
constexpr double kHiddenSlowness = 100, kSlowest = 1e4, kSlowestARow = 0.03;
constexpr double kLastBits = 4e-16;
// Along a flat direction, each leap is so many times as long as the last.
constexpr double kGrowth = 5;
// The last leaps of a wary run must gain less than this share of what is allowed. From random starts on
// overlapping clusters, that cost a third more steps, and a fifth as many runs ended on a plateau.
// Where many nats are allowed no one plateau matters, and the share grows with them.
constexpr double kWaryShare = 1.0 / 16, kWaryShareANat = 1.0 / 64, kMostWaryShare = 0.5;

double pass_work(const Run& run) {
  const Shape& shape = run.state.moments.counts.empty() ? run.state.estimate.shape : run.state.moments.shape;
  const size_t row = shape.size() + shape.k * (4 * shape.d + 4 * run.rows.n_categories + 40);
  return double(run.rows.n + shape.d + 100) * double(row);
}

// Runs task(job, run) for each run.
template <class Each>
void each_run(Job& job, Runs runs, size_t passes, Each task) {
  if (runs.size() == 1) return task(job, *runs[0]);
  in_lots(
      job, runs.size(), passes, [&](size_t i) { return pass_work(*runs[i]); },
      [runs, task](Job& own, size_t i) mutable { task(own, *runs[i]); });
}

// Stopping goes by what is still to be gained, since EM's last step says little about that when it is slow.
class Stopping {
 public:
  Stopping(const Run& of, bool is_wary) : run(of), wary(is_wary) {}

  // From the last step alone, which was plain.
  bool is_negligible() const { return std::abs(gain(1)) <= run.allowed / slowest() + kLastBits * size(); }

  // EM cannot go down, so a tiny fall after a rise is rounding.
  bool fell() const {
    const double noise = kRounding * size() + kRoundingARow * total(run.state.moments.counts);
    return -noise <= gain(1) && gain(1) < 0 && gain(1, 1) >= 0;
  }

  // The gains of plain steps, summed as a geometric series.
  bool series_is_small() const {
    const double last = std::abs(gain(1)), older = std::abs(gain(1, 1)), oldest = std::abs(gain(1, 2));
    const double rate = std::min(std::max(older / oldest, last / older), 1 - 1 / slowest());
    return oldest > 0 && last * std::max(1 / (1 - rate), wary ? kHiddenSlowness : 1) <= run.allowed;
  }

  bool leaps_are_small(const Accelerator& accelerator) const {
    const double slowness = wary ? slowest() : kHiddenSlowness;
    if (accelerator.slope * slowness <= run.allowed) return true;
    // Steps enough for the leaps to have grown to that slowness.
    const size_t quiet = size_t(std::log(slowness) / std::log(kGrowth)) + 1;
    const double share = wary ? std::clamp(kWaryShareANat * run.allowed, kWaryShare, kMostWaryShare) : 1;
    const double little = run.allowed * share + kLastBits * size();
    // A forecast that no step bears out is rounding.
    return std::abs(gain(accelerator.forecast <= little ? quiet : 3 * quiet)) <= little;
  }

 private:
  const Run& run;
  const bool wary;

  double slowest() const {
    return std::max(kSlowest, kSlowestARow * total(run.state.moments.counts) / std::max(run.allowed, 1.0));
  }

  double size() const { return std::abs(run.state.objective); }

  // Over so many steps, which ended so many steps ago. NaN before the start.
  double gain(size_t steps, size_t ago = 0) const {
    const size_t last = run.history.size() - 1;
    return steps + ago > last ? NAN : run.history[last - ago] - run.history[last - ago - steps];
  }
};

// Takes the trial or leaves it, and sees whether the run has converged.
void conclude_step(Job& job, const Loop& loop, Run& run) {
  Accelerator& accelerator = run.accelerator;
  if (!run.leaps || accelerator.judge(job, run.leap, run.state, run.trial, loop.rule.added > 0))
    std::swap(run.state, run.trial);
  run.history.push_back(run.state.objective);
  if (run.state.objective == kFailed) return;
  const Stopping stopping(run, loop.wary);
  const bool may_stop = run.allowed > 0;
  if (may_stop && !run.leaps) {
    const bool may_be_rounding = loop.rule.added == 0 && (!loop.accelerate || accelerator.is_resting());
    run.converged = stopping.is_negligible() || (may_be_rounding && stopping.fell()) ||
                    (!loop.accelerate && stopping.series_is_small());
  }
  if (run.converged || !loop.accelerate) return;
  if (!run.leaps) accelerator.follow(job, run.trial.moments, run.state);
  run.converged = may_stop && stopping.leaps_are_small(accelerator);
}

}  // namespace

void Run::swap_memory(Run& other) {
  std::swap(trial, other.trial), std::swap(leap, other.leap), std::swap(accelerator, other.accelerator);
}

void Loop::maximise(Job& job, Runs runs) const {
  if (update) update(runs);
  each_run(job, runs, 1, [&](Job& own, Run& run) {
    if (!update)
      fit_gaussians(own, rule, run.model, run.given(), run.state.estimate.memory, run.trial.estimate);
    fit_extras(rule, run.model, run.given(), run.trial.estimate);
  });
}

// One pass, and more where a mean moved so far that the sums cancelled.
void Loop::expect(Job& job, Runs runs) const {
  constexpr int kMostRepeats = 3;
  std::vector<Run*> again;
  for (int repeat = 0; !runs.empty(); ++repeat) {
    if (pass) pass(runs);
    each_run(job, runs, 1, [&](Job& own, Run& run) {
      if (!pass) add_up(own, run.rows, run.about(), run.trial);
      if (!by_labels) judge_sums(run.trial);
      to_moments(own.kernels.algebra, run.about(), run.trial.moments);
      if (repeat < kMostRepeats && has_cancelled(run.about(), run.trial, by_labels))
        run.centres = run.trial.moments.means;
      else
        run.centres.clear();
    });
    std::vector<Run*> cancelled;
    std::copy_if(runs.begin(), runs.end(), std::back_inserter(cancelled),
                 [](Run* run) { return !run->centres.empty(); });
    runs = again = std::move(cancelled);
  }
}

void Loop::climb(Job& job, Job& caller, Runs runs, Start start) const {
  if (start == Start::moments) maximise(job, runs);
  for (Run* run : runs) {
    if (start == Start::estimate) run->trial.estimate = std::move(run->state.estimate);
  }
  if (start != Start::state) expect(job, runs);
  for (Run* run : runs) {
    if (start != Start::state) std::swap(run->state, run->trial);
    run->history.reserve(kUsualSteps + 1), run->history.push_back(run->state.objective);
    run->accelerator.reset();
  }
  std::vector<Run*> going(runs.begin(), runs.end());
  for (size_t step = 1; step <= max_iter && !going.empty(); ++step) {
    if (accelerate)
      each_run(job, going, 1,
               [&](Job& its, Run& run) { run.leaps = run.accelerator.propose(its, run.state, run.leap); });
    maximise(job, going);
    expect(job, going);
    each_run(job, going, 1, [&](Job& its, Run& run) { conclude_step(its, *this, run); });
    if (watch) watch(step, going);
    std::erase_if(going, [](Run* run) { return run->converged || run->state.objective == kFailed; });
    caller.check();
  }
}

void Loop::run(Job& job, Runs runs, Start start) const {
  if (pass || update || watch) {
    climb(job, job, runs, start);
    for (Run* run : runs) Run().swap_memory(*run);
    return;
  }
  each_run(job, runs, 1 + std::min(max_iter, kUsualSteps), [&, spare = Run()](Job& own, Run& run) mutable {
    Run* const alone = &run;
    run.swap_memory(spare), climb(own, job, {&alone, 1}, start), run.swap_memory(spare);
  });
}

}  // namespace gaussmix::em
