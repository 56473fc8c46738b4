#include "pool.hpp"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <new>
#include <system_error>

#include "platform.hpp"

namespace gaussmix {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Waits without sleeping, for at most `patience`: waking a sleeper takes longer than a small pass.
template <class Ready>
bool spin_until(Ready ready, Clock::duration patience) {
  for (const auto deadline = Clock::now() + patience; !ready(); std::this_thread::yield()) {
    if (Clock::now() > deadline) return false;
  }
  return true;
}

// Workers that outlive a call. Every thread runs the same body, which shares out the tasks itself.
class Pool {
 public:
  void run(size_t helpers, const std::function<void()>& shared_body) {
    // A second caller finds the cores taken, and works alone.
    if (taken.exchange(true)) return shared_body();
    {
      std::lock_guard lock(mutex);
      hire(helpers);
      body = &shared_body;
      seats = helpers;
    }
    wake.notify_all();
    shared_body();
    {
      std::lock_guard lock(mutex);
      seats = 0;
    }
    wait(finished, [&] { return working == 0; });
    taken = false;
  }

 private:
  std::mutex mutex;
  std::condition_variable wake, finished;
  std::atomic<bool> taken = false;
  std::atomic<size_t> seats = 0, working = 0;
  const std::function<void()>* body = nullptr;
  size_t hired = 0;

  void hire(size_t helpers) {
    try {
      for (; hired < helpers; ++hired) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // Fewer threads give the same result.
    }
  }

  template <class Ready>
  void wait(std::condition_variable& signal, Ready ready) {
    if (spin_until(ready, 500us)) return;
    std::unique_lock lock(mutex);
    signal.wait(lock, ready);
  }

  void serve() {
    for (;;) {
      wait(wake, [&] { return seats > 0; });
      std::unique_lock lock(mutex);
      if (seats == 0) continue;
      --seats, ++working;
      lock.unlock();
      (*body)();
      lock.lock();
      if (--working == 0) finished.notify_one();
    }
  }
};

// Never destroyed, since its workers outlive main. A forked child has none of them, and starts afresh.
Pool* pool = (in_forked_child([] { pool = new Pool; }), new Pool);

constexpr std::align_val_t kAlignment{64};

struct Spare {
  void* memory;
  size_t size;
};

struct Cache {
  static constexpr size_t kLimit = size_t(48) << 20;
  std::vector<Spare> spares;
  size_t bytes = 0;

  ~Cache() {
    for (const Spare& spare : spares) operator delete(spare.memory, kAlignment);
  }
};

thread_local Cache cache;

}  // namespace

void Job::check() {
  if (ask && !stopped && std::this_thread::get_id() == caller && Clock::now() - asked > 50ms) {
    stopped = ask();
    asked = Clock::now();
  }
  if (stopped) throw Interrupted{};
}

Buffer::Buffer(size_t bytes) : size((bytes / 64 + 1) * 64) {
#if !defined(__SANITIZE_ADDRESS__)  // a roomy spare would hide an overrun
  auto& spares = cache.spares;
  const auto fit = std::find_if(spares.rbegin(), spares.rend(), [&](const Spare& spare) {
    return spare.size >= size && spare.size <= 2 * size;
  });
  if (fit != spares.rend()) {
    memory = fit->memory, size = fit->size;
    cache.bytes -= size;
    spares.erase(std::next(fit).base());
    return;
  }
#endif
  memory = operator new(size, kAlignment);
}

Buffer::~Buffer() {
  cache.spares.push_back({memory, size});
  cache.bytes += size;
  while (cache.bytes > Cache::kLimit || cache.spares.size() > 16) {
    operator delete(cache.spares.front().memory, kAlignment);
    cache.bytes -= cache.spares.front().size;
    cache.spares.erase(cache.spares.begin());
  }
}

void parallel_for(Job& job, size_t threads, size_t count, Task<size_t> task) {
  if (std::min(threads, count) <= 1) {
    for (size_t i = 0; i < count; ++i) task(i), job.check();
    return;
  }
  std::atomic<size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const std::function<void()> body = [&] {
    try {
      for (size_t i; !failed && (i = next++) < count;) {
        task(i);
        job.check();
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  pool->run(std::min(threads, count) - 1, body);
  if (failure) std::rethrow_exception(failure);
}

std::vector<Range> cut_chunks(size_t n, size_t tile, double work_per_row) {
  const double work = work_per_row * double(tile);
  // Long enough to pay for a merge, and short enough to notice Ctrl-C.
  const size_t least = size_t(5e5 / work) + 1;
  const size_t most = std::max({least, size_t(2e7 / work), std::min<size_t>(8, size_t(2e9 / work))});
  std::vector<Range> chunks;
  for (size_t begin = 0; begin < n; begin = chunks.back().end) {
    chunks.push_back({begin, std::min(n, begin + tile * std::clamp((n - begin) / tile / 8, least, most))});
  }
  return chunks;
}

void ordered_sum(Job& job, size_t threads, size_t chunks, size_t size, double* total,
                 Task<size_t, double*> add) {
  std::fill_n(total, size, 0.0);
  if (chunks == 1) return add(0, total);
  // A finished chunk waits in a slot until those before it are merged.
  threads = std::clamp<size_t>(chunks, 1, threads);
  const size_t span = (size / 16 + 1) * 16;
  const size_t slots = threads == 1 ? 1 : threads * std::clamp<size_t>((size_t(1) << 16) / span, 2, 16);
  Buffer memory(slots * span * sizeof(double));
  std::vector<char> ready(slots);
  std::mutex mutex;
  std::atomic<size_t> merged = 0;
  std::atomic<bool> abandoned = false;
  parallel_for(job, threads, chunks, [&](size_t chunk) {
    while (!spin_until([&] { return chunk < merged + slots || abandoned; }, 1ms))
      std::this_thread::sleep_for(100us);
    if (abandoned) return;
    double* sums = memory.doubles() + chunk % slots * span;
    std::fill_n(sums, size, 0.0);
    try {
      add(chunk, sums);
    } catch (...) {
      abandoned = true;
      throw;
    }
    std::lock_guard lock(mutex);
    for (ready[chunk % slots] = true; ready[merged % slots]; ++merged) {
      const double* part = memory.doubles() + merged % slots * span;
      for (size_t i = 0; i < size; ++i) total[i] += part[i];
      ready[merged % slots] = false;
    }
  });
}

}  // namespace gaussmix
