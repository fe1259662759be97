#include "os/thread_pool.h"

#include <algorithm>
#include <climits>
#include <span>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "base/stopwatch.h"

namespace plimsoll::os {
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
  if (const std::error_code error =
          workers_.start(threads - 1, {kStackBytes, Threads::Blocks::kInterrupt}, [this] { work(); })) {
    stop();
    fail(ErrorKind::kFailed, "cannot_start_threads", "cannot start {} threads: {}; lower --threads", threads,
         error.message());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::limit(int threads) {
  threads = std::clamp(threads, 1, workers_.size() + 1);
  if (active_.exchange(threads) < threads) active_.notify_all();
}

void ThreadPool::stop() {
  stopping_ = true;
  limit(INT_MAX);
  ++wakeups_;
  wakeups_.notify_all();
  workers_.join();
}

void ThreadPool::share(const Job& job, int grain) {
  job_ = job;
  unfinished_.store(job.count, std::memory_order_relaxed);
  tickets_.store(split_into_runs(std::max(grain, 1)));
  if (sleepers_ > 0) {
    ++wakeups_;
    wakeups_.notify_all();
  }
  run_tickets(0);
  for (int spins = 0; unfinished_.load(std::memory_order_acquire) != 0; spins += spins < kSpinsBeforeYielding ? 1 : 0) {
    relax(spins);
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

/// Each round hands half of what is left to the threads: long runs first, which stream well, and short ones last, which
/// even out the finish between fast and slow cores. Returns the number of runs.
int ThreadPool::split_into_runs(int grain) {
  const int takers = threads();
  int rounds = 0;
  int tickets = 0;
  for (int first = 0; first < job_.count; ++rounds) {
    const int left = job_.count - first;
    const int length = std::max(grain, left / (2 * takers));
    const bool is_last = length == grain || rounds + 1 == kMostRounds;
    const int runs = is_last ? (left - 1) / length + 1 : takers;
    rounds_[rounds] = {first, length, tickets, tickets + runs - 1};
    tickets += runs;
    first = is_last ? job_.count : first + runs * length;
  }
  for (Round& round : std::span(rounds_, rounds)) {
    round.first_ticket = tickets - round.first_ticket;
    round.last_ticket = tickets - round.last_ticket;
  }
  return tickets;
}

bool ThreadPool::run_tickets(int thread) {
  int done = 0;
  while (tickets_.load(std::memory_order_relaxed) > 0) {
    const int ticket = tickets_.fetch_sub(1, std::memory_order_acquire);
    if (ticket <= 0) break;
    const Round* round = rounds_;
    while (ticket < round->last_ticket) ++round;
    const int first = round->first_item + (round->first_ticket - ticket) * round->length;
    const int count = std::min(round->length, job_.count - first);
    try {
      job_.run(job_.context, first, first + count, thread);
    } catch (...) {
      const std::lock_guard lock(failure_mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
    done += count;
  }
  if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
  return done > 0;
}

void ThreadPool::work() {
  const int thread = next_thread_++;
  Stopwatch idle;
  for (int spins = 0; !stopping_; ++spins) {
    for (int active = threads(); thread >= active; active = threads()) active_.wait(active);
    if (run_tickets(thread)) {
      spins = 0;
      continue;
    }
    relax(spins);
    if (spins == kSpinsBeforeYielding) idle = {};
    if (spins > kSpinsBeforeYielding && idle.seconds() > kSpinSeconds) {
      const uint32_t seen = wakeups_;
      ++sleepers_;
      if (tickets_ <= 0 && !stopping_) wakeups_.wait(seen);
      --sleepers_;
      spins = 0;
    }
  }
}

}  // namespace plimsoll::os
