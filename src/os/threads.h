#pragma once

// Starts threads with a chosen stack, and measures their CPU time.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <system_error>
#include <vector>

namespace plimsoll::os {

/// Threads that all run one function, which must not throw.
class Threads {
 public:
  /// Which signals they leave to other threads.
  enum class Blocks { kNothing, kInterrupt, kAllSignals };
  struct Options {
    /// 0 is the system's default, often 8 MiB, which could be backed by huge pages that a plan would have to count.
    size_t stack_bytes = 0;
    Blocks blocks = Blocks::kNothing;
  };

  Threads() = default;
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() { join(); }

  /// Called once. Gives why it stopped short of `count`; those that it did start run on.
  std::error_code start(int count, Options options, std::function<void()> body);
  void join();

  int size() const { return static_cast<int>(handles_.size()); }
  double cpu_seconds() const;

 private:
  std::vector<uintptr_t> handles_;
  std::function<void()> body_;
};

/// The CPU time that the calling thread has had.
double own_cpu_seconds();

}  // namespace plimsoll::os
