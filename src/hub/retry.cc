#include "hub/retry.h"

#include <algorithm>
#include <thread>

#include "base/fail.h"

namespace plimsoll {

using namespace std::chrono_literals;

void wait_for(std::chrono::milliseconds delay, const Heartbeat& heartbeat) {
  constexpr auto kStep = 50ms;
  for (; delay > 0ms; delay -= kStep) {
    std::this_thread::sleep_for(std::min(delay, kStep));
    if (heartbeat) heartbeat();
  }
}

void with_retries(const std::string& subject, const RetryPolicy& policy, const std::function<void()>& attempt) {
  constexpr int kMostTries = 100;  // Even with progress: a server could give one byte a time.
  constexpr uint64_t kLongestDelayS = 30;
  const auto progress = [&] { return policy.progress ? policy.progress() : 0; };
  uint64_t furthest = progress();
  for (int tries = 1, in_a_row = 1;; ++tries, ++in_a_row) {
    try {
      attempt();
      return;
    } catch (const TransientFailure& failure) {
      if (progress() > furthest) {
        furthest = progress();
        in_a_row = 1;
      }
      if (in_a_row >= policy.tries || tries >= kMostTries) {
        fail(ErrorKind::kFailed, "network_failed", "cannot fetch {}: {}; check the connection and run this again{}",
             subject, failure.what(), furthest > 0 ? " to resume" : "");
      }
      wait_for(failure.retry_after_s ? 1000ms * static_cast<int>(std::min(*failure.retry_after_s, kLongestDelayS))
                                     : 125ms * (1 << in_a_row),
               policy.heartbeat);
    }
  }
}

}  // namespace plimsoll
