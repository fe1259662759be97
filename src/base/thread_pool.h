#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <vector>

namespace plimsoll {

/// Shares loops among threads that spin briefly and then sleep. A loop ends when its items are done, not when every
/// thread has checked in, so a thread that the system has put aside holds nothing up.
class ThreadPool {
 public:
  /// What each extra thread keeps resident. No task recurses, and the largest frame is under 10 KiB.
  static constexpr uint64_t kThreadBytes = uint64_t{48} * 1024;

  /// `threads` counts the caller.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return active_.load(std::memory_order_relaxed); }
  /// Later loops use only this many of the threads, from 1 to as many as were started. The others sleep.
  void limit(int threads);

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
  struct alignas(8) Unclaimed {  // Or clang calls libatomic for it.
    int32_t items;
    int16_t grain;
    int16_t threads;  ///< Here, so that a thread beyond the limit can never claim items.
  };

  void share(const Job& job, int grain);
  bool run_some(int thread);
  void work();
  void stop();

  std::atomic<int> active_;
  std::vector<pthread_t> workers_;
  std::atomic<int> next_thread_ = 1;
  std::atomic<bool> stopping_ = false;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;

  Job job_{};  // Read only by a thread that has claimed items, so it cannot change under that thread.
  alignas(64) std::atomic<Unclaimed> unclaimed_{{0, 0, 0}};
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) std::atomic<int> sleepers_ = 0;
  std::atomic<uint32_t> wakeups_ = 0;
};

}  // namespace plimsoll
