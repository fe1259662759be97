#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/disk_file.h"
#include "engine/streaming/read_queue.h"
#include "program/choices.h"

namespace plimsoll {
namespace {

class ThreadQueue final : public ReadQueue {
 public:
  explicit ThreadQueue(const char* name) : name_(name) {
    readers_.reserve(Streaming::kReaderThreads);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
    pthread_attr_setstacksize(&attributes, 256 * kKiB);  // Too small for a huge page.
#endif
    // Readers inherit this mask, which leaves signals to the threads that expect them.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    const auto start = [](void* queue) -> void* {
      static_cast<ThreadQueue*>(queue)->serve();
      return nullptr;
    };
    int error = 0;
    for (int i = 0; i < Streaming::kReaderThreads && error == 0; ++i) {
      pthread_t reader{};
      error = pthread_create(&reader, &attributes, start, this);
      if (error == 0) readers_.push_back(reader);
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    pthread_attr_destroy(&attributes);
    if (readers_.empty()) {
      fail(ErrorKind::kFailed, "cannot_start_threads", "cannot start a thread to read weights: {}; lower --threads",
           std::strerror(error));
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
    for (const pthread_t reader : readers_) pthread_join(reader, nullptr);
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
  std::vector<pthread_t> readers_;
  std::mutex mutex_;
  std::condition_variable added_;
  std::condition_variable ended_;
  Read* first_ = nullptr;
  Read* last_ = nullptr;
  std::exception_ptr failure_;
  bool stopping_ = false;
};

}  // namespace

std::unique_ptr<ReadQueue> open_thread_queue(const char* name) { return std::make_unique<ThreadQueue>(name); }

}  // namespace plimsoll
