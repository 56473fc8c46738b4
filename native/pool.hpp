// Threads, their memory, and sums whose value does not depend on how many threads there are.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <span>
#include <thread>
#include <vector>

#include "kernels.hpp"

namespace gaussmix {

struct Interrupted {};

// What one call from outside shares with all its threads.
class Job {
 public:
  // `interrupted` is asked now and then, on the calling thread only.
  Job(const Kernels& target, size_t most_threads, bool (*interrupted)() = nullptr)
      : kernels(target), threads(most_threads), ask(interrupted) {}

  const Kernels& kernels;
  const size_t threads;

  // The threads worth waking for this many multiply-adds.
  size_t threads_for(double work) const { return size_t(std::clamp(work / 5e5, 1.0, double(threads))); }
  // Throws Interrupted once the user has asked to stop.
  void check();

 private:
  bool (*const ask)();
  const std::thread::id caller = std::this_thread::get_id();
  std::chrono::steady_clock::time_point asked = std::chrono::steady_clock::now();
  std::atomic<bool> stopped = false;
};

// Aligned memory, borrowed from a small cache of the thread's so that a pass does not fault in new pages.
class Buffer {
 public:
  explicit Buffer(size_t bytes);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  void* data() const { return memory; }
  double* doubles() const { return static_cast<double*>(memory); }

 private:
  void* memory;
  size_t size;
};

// Zeroed doubles for the time being. A few lie on the stack: a small model's step would go mostly on
// allocating.
class Scratch {
 public:
  explicit Scratch(size_t size) : count(size), large(size > kFew ? size : 0) {
    if (size <= kFew) std::fill_n(few, size, 0.0);
  }
  explicit Scratch(std::span<const double> values) : count(values.size()) {
    if (count > kFew)
      large.assign(values.begin(), values.end());
    else
      std::ranges::copy(values, few);
  }
  Scratch(const Scratch& other) : Scratch(std::span<const double>(other)) {}

  size_t size() const { return count; }
  const double* data() const { return count > kFew ? large.data() : few; }
  double* data() { return count > kFew ? large.data() : few; }
  double& operator[](size_t i) { return data()[i]; }
  double operator[](size_t i) const { return data()[i]; }
  operator std::span<const double>() const { return {data(), count}; }

 private:
  static constexpr size_t kFew = 36;
  size_t count;
  std::vector<double> large;
  double few[kFew];
};

// A function that is only borrowed, and so never allocates.
template <class... Arguments>
class Task {
 public:
  template <class Function>
  Task(const Function& function)
      : object(&function),
        call([](const void* own, Arguments... given) { (*static_cast<const Function*>(own))(given...); }) {}
  void operator()(Arguments... given) const { call(object, given...); }

 private:
  const void* object;
  void (*call)(const void*, Arguments...);
};

// Runs task(0), task(1), ... on up to `threads` threads, starting them in order. Rethrows the first
// exception.
void parallel_for(Job& job, size_t threads, size_t count, Task<size_t> task);

// Runs task(job, i) for jobs of unequal size, so that none depends on the others or on the number of threads.
// Job i takes about so many `passes` of work(i) multiply-adds. A large one gets every thread. Small ones go
// to a thread in lots, and each lot has a copy of `task`, in which it may keep memory.
template <class Work, class Each>
void in_lots(Job& job, size_t count, size_t passes, Work work, Each task) {
  constexpr double kLargePass = 2e7, kLeastLot = 5e5, kLotsAThread = 32;
  double all = 0, lot = 0;
  for (size_t i = 0; i < count; ++i) {
    if (work(i) < kLargePass)
      all += work(i) * double(passes);
    else
      Each{task}(job, i);
  }
  const double size = std::max(kLeastLot, all / (kLotsAThread * double(job.threads)));
  std::vector<size_t> edges{0};
  for (size_t i = 0; i < count; ++i) {
    if (work(i) < kLargePass) lot += work(i) * double(passes);
    if (lot >= size || i + 1 == count) edges.push_back(i + 1), lot = 0;
  }
  parallel_for(job, job.threads_for(all), edges.size() - 1, [&](size_t which) {
    Job alone(job.kernels, 1);
    Each own = task;
    for (size_t i = edges[which]; i < edges[which + 1]; ++i) {
      if (work(i) < kLargePass) own(alone, i), job.check();
    }
  });
}

// Cuts rows into chunks by their number and cost alone. Chunks shrink, so that threads finish together.
std::vector<Range> cut_chunks(size_t n, size_t tile, double work_per_row);

// Adds up what add(chunk, zeroed sums) gives, in the order of the chunks, into `total`.
void ordered_sum(Job& job, size_t threads, size_t chunks, size_t size, double* total,
                 Task<size_t, double*> add);

}  // namespace gaussmix
