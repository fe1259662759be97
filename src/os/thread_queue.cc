#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "os/disk_file.h"
#include "os/read_queue.h"
#include "os/threads.h"

namespace plimsoll::os {
namespace {

class ThreadQueue final : public ReadQueue {
 public:
  ThreadQueue(const char* name, int threads) : name_(name) {
    constexpr size_t kStackBytes = 256 * kKiB;  // Too small for a huge page.
    const std::error_code error =
        readers_.start(threads, {kStackBytes, Threads::Blocks::kAllSignals}, [this] { serve(); });
    if (readers_.size() == 0) {
      fail(ErrorKind::kFailed, "cannot_start_threads", "cannot start a thread to read weights: {}; lower --threads",
           error.message());
    }
  }
  ThreadQueue(const ThreadQueue&) = delete;
  ThreadQueue& operator=(const ThreadQueue&) = delete;

  ~ThreadQueue() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    added_.notify_all();
    readers_.join();
  }

  const char* name() const override { return name_; }

  void add(Read& read) override {
    read.arrived = 0;
    read.next = nullptr;
    {
      const std::lock_guard lock(mutex_);
      (first_ == nullptr ? first_ : last_->next) = &read;
      last_ = &read;
    }
    added_.notify_one();
  }

  void submit() override {}

  bool has_ended(const Read& read) override {
    const std::lock_guard lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
    return read.arrived > 0;
  }

  void wait_for(const Read& read) override {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return failure_ || read.arrived > 0; });
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  static std::exception_ptr attempt(const Read& read) {
    try {
      const DiskFile* file = DiskFile::of(*read.source);
      const std::span out(read.out, read.bytes);
      file != nullptr ? file->read_past_cache(read.offset, out) : read.source->read(read.offset, out);
    } catch (...) {
      return std::current_exception();
    }
    return nullptr;
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      added_.wait(lock, [this] { return stopping_ || first_ != nullptr; });
      if (stopping_) return;
      Read& read = *std::exchange(first_, first_->next);
      lock.unlock();
      const std::exception_ptr failure = attempt(read);
      lock.lock();
      if (!failure) read.arrived = read.bytes;
      if (!failure_) failure_ = failure;
      ended_.notify_one();
    }
  }

  const char* name_;
  Threads readers_;
  std::mutex mutex_;
  std::condition_variable added_;
  std::condition_variable ended_;
  Read* first_ = nullptr;
  Read* last_ = nullptr;
  std::exception_ptr failure_;
  bool stopping_ = false;
};

}  // namespace

std::unique_ptr<ReadQueue> open_thread_queue(const char* name, int threads) {
  return std::make_unique<ThreadQueue>(name, threads);
}

}  // namespace plimsoll::os
