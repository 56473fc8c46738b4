// Threads, their memory, and sums whose value does not depend on how many threads there are.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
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
  size_t threads_for(double work) const;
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

// Runs task(0), task(1), ... on up to `threads` threads, starting them in order. Rethrows the first
// exception.
void parallel_for(Job& job, size_t threads, size_t count, const std::function<void(size_t)>& task);

// Cuts rows into chunks by their number and cost alone. Chunks shrink, so that threads finish together.
std::vector<Range> cut_chunks(size_t n, size_t tile, double work_per_row);

// Adds up what add(chunk, zeroed sums) gives, in the order of the chunks, into `total`.
void ordered_sum(Job& job, size_t threads, size_t chunks, size_t size, double* total,
                 const std::function<void(size_t, double*)>& add);

}  // namespace gaussmix
