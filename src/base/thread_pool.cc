#include "base/thread_pool.h"

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "base/stopwatch.h"

namespace plimsoll {
namespace {

/// Longer than the gap between two tokens, so that a generation never pays for a wake-up.
constexpr double kSpinSeconds = 2e-3;
constexpr int kSpinsBeforeYielding = 500;

void relax(int spins) {
  if (spins >= kSpinsBeforeYielding) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

ThreadPool::ThreadPool(int threads) : active_(threads) {
  workers_.reserve(threads);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
  // The default of 8 MiB could be backed by huge pages, which the plan would have to count.
  pthread_attr_setstacksize(&attributes, size_t{256} * 1024);
#endif
  // Workers inherit this mask, which leaves Ctrl-C to the caller's thread.
  sigset_t interrupt;
  sigset_t previous;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  pthread_sigmask(SIG_BLOCK, &interrupt, &previous);

  const auto start = [](void* pool) -> void* {
    static_cast<ThreadPool*>(pool)->work();
    return nullptr;
  };
  int error = 0;
  for (int i = 1; i < threads && error == 0; ++i) {
    pthread_t worker{};
    error = pthread_create(&worker, &attributes, start, this);
    if (error == 0) workers_.push_back(worker);
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  pthread_attr_destroy(&attributes);
  if (error != 0) {
    stop();
    fail(ErrorKind::kFailed, "cannot_start_threads", "cannot start {} threads: {}; lower --threads", threads,
         std::strerror(error));
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::limit(int threads) {
  threads = std::clamp(threads, 1, static_cast<int>(workers_.size()) + 1);
  if (active_.exchange(threads) < threads) active_.notify_all();
}

void ThreadPool::stop() {
  stopping_ = true;
  limit(INT_MAX);
  ++wakeups_;
  wakeups_.notify_all();
  for (const pthread_t worker : workers_) pthread_join(worker, nullptr);
}

void ThreadPool::share(const Job& job, int grain) {
  job_ = job;
  unfinished_.store(job.count, std::memory_order_relaxed);
  unclaimed_.store({job.count, static_cast<int16_t>(std::clamp(grain, 1, INT16_MAX)), static_cast<int16_t>(threads())});
  if (sleepers_ > 0) {
    ++wakeups_;
    wakeups_.notify_all();
  }
  while (run_some(0)) {
  }
  for (int spins = 0; unfinished_.load(std::memory_order_acquire) != 0; spins += spins < kSpinsBeforeYielding ? 1 : 0) {
    relax(spins);
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

bool ThreadPool::run_some(int thread) {
  Unclaimed seen = unclaimed_.load(std::memory_order_relaxed);
  int taken = 0;
  do {
    if (seen.items == 0 || thread >= seen.threads) return false;
    // Long runs first, which stream well; short ones last, which even out the finish.
    taken = std::min(seen.items, std::max<int>(seen.grain, seen.items / (2 * seen.threads)));
  } while (!unclaimed_.compare_exchange_weak(seen, {seen.items - taken, seen.grain, seen.threads}));

  const int first = job_.count - seen.items;
  try {
    job_.run(job_.context, first, first + taken, thread);
  } catch (...) {
    const std::lock_guard lock(failure_mutex_);
    if (!failure_) failure_ = std::current_exception();
  }
  unfinished_.fetch_sub(taken, std::memory_order_release);
  return true;
}

void ThreadPool::work() {
  const int thread = next_thread_++;
  Stopwatch idle;
  for (int spins = 0; !stopping_; ++spins) {
    if (run_some(thread)) {
      spins = 0;
      continue;
    }
    if (const int active = threads(); thread >= active) active_.wait(active);
    relax(spins);
    if (spins == kSpinsBeforeYielding) idle = {};
    if (spins > kSpinsBeforeYielding && idle.seconds() > kSpinSeconds) {
      const uint32_t seen = wakeups_;
      ++sleepers_;
      if (unclaimed_.load().items == 0 && !stopping_) wakeups_.wait(seen);
      --sleepers_;
      spins = 0;
    }
  }
}

}  // namespace plimsoll
