#pragma once

// Measures elapsed time on the steady clock.

#include <chrono>
#include <utility>

namespace plimsoll {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  /// The seconds since the last lap. Laps leave no gap between them.
  double lap() {
    const Clock::time_point previous = std::exchange(start_, Clock::now());
    return std::chrono::duration<double>(start_ - previous).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace plimsoll
