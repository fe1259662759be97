#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>

#include "os/threads.h"

namespace plimsoll::os {

/// Shares loops among threads that spin briefly and then sleep. A loop ends when its items are done, not when every
/// thread has checked in, so a thread that the system has put aside holds nothing up.
class ThreadPool {
 public:
  /// What each extra thread keeps resident. No task recurses, and the largest frame is under 10 KiB.
  static constexpr uint64_t kThreadBytes = uint64_t{48} * 1024;
  /// What it maps. The default of 8 MiB could be backed by huge pages, which the plan would have to count.
  static constexpr uint64_t kStackBytes = uint64_t{256} * 1024;

  /// `threads` counts the caller.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return active_.load(std::memory_order_relaxed); }
  /// Later loops use only this many of the threads, from 1 to as many as were started. The others sleep,
  /// though one that was just then looking for work may still help with one loop.
  void limit(int threads);

  /// The CPU time that the workers have had so far, without the caller's.
  double worker_cpu_seconds() const { return workers_.cpu_seconds(); }

  /// Calls body(item, thread) for each item in [0, count), in runs of at least `grain`, and rethrows the first
  /// exception. Allocates nothing. Only one thread may call it at a time.
  template <class Body>
  void for_each(int count, int grain, const Body& body) {
    const auto run = [](const void* context, int first, int end, int thread) {
      for (int item = first; item < end; ++item) (*static_cast<const Body*>(context))(item, thread);
    };
    if (count <= grain || threads() == 1) return run(&body, 0, count, 0);
    share({run, &body, count}, grain);
  }

 private:
  struct Job {
    void (*run)(const void* context, int first, int end, int thread);
    const void* context;
    int count;
  };
  /// Runs of one length. A ticket is a run's number, counted back from the last run.
  struct Round {
    int first_item;
    int length;
    int first_ticket;
    int last_ticket;
  };
  static constexpr int kMostRounds = 12;

  void share(const Job& job, int grain);
  int split_into_runs(int grain);
  bool run_tickets(int thread);
  void work();
  void stop();

  std::atomic<int> active_;
  Threads workers_;
  std::atomic<int> next_thread_ = 1;
  std::atomic<bool> stopping_ = false;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;

  // Read only by a thread that holds a ticket, so they cannot change under that thread.
  alignas(64) Job job_{};
  Round rounds_[kMostRounds]{};
  // Taken by subtraction, which never has to be retried however many threads ask at once.
  alignas(64) std::atomic<int> tickets_ = 0;
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) std::atomic<int> sleepers_ = 0;
  std::atomic<uint32_t> wakeups_ = 0;
};

}  // namespace plimsoll::os
