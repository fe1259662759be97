#include "hub/retry.h"

#include <algorithm>
#include <thread>

#include "base/fail.h"
#include "hub/http_client.h"

namespace plimsoll {

using namespace std::chrono_literals;

void wait_for(std::chrono::milliseconds delay, const Heartbeat& heartbeat) {
  constexpr auto kStep = 50ms;
  for (; delay > 0ms; delay -= kStep) {
    std::this_thread::sleep_for(std::min(delay, kStep));
    if (heartbeat) heartbeat();
  }
}

void HttpClient::retry(const std::string& subject, const RetryPolicy& policy, const std::function<void()>& attempt) {
  constexpr int kMostTries = 100;           // Even with progress: a server could give one byte a time.
  constexpr uint64_t kLongestDelayS = 600;  // The hub's quotas last five minutes.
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
      const uint64_t asked_s = failure.retry_after_s.value_or(0);
      if (asked_s > kLongestDelayS) {
        fail(ErrorKind::kFailed, "network_failed",
             "cannot fetch {}: {}, and asks for a wait of {} s; run this again then", subject, failure.what(), asked_s);
      }
      const std::chrono::seconds asked(asked_s);
      if (asked > 0s) announce_wait(failure.what(), asked);
      wait_for(failure.retry_after_s ? asked : 125ms * (1 << in_a_row), policy.heartbeat);
    }
  }
}

}  // namespace plimsoll
