#pragma once

// Says how failed requests are retried, and waits in a way that can be cancelled.

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

namespace plimsoll {

/// Called now and then during anything slow. May be empty, and may throw to cancel.
using Heartbeat = std::function<void()>;

/// Called before a wait that a server has asked for.
using OnWait = std::function<void(const std::string& cause, std::chrono::seconds delay)>;

/// A failure that another try might not have. It never leaves this module: HttpClient::retry turns it into an Error.
struct TransientFailure : std::runtime_error {
  explicit TransientFailure(const std::string& cause, std::optional<uint64_t> server_delay_s = {})
      : std::runtime_error(cause), retry_after_s(server_delay_s) {}

  std::optional<uint64_t> retry_after_s;
};

struct RetryPolicy {
  int tries = 5;                       ///< In a row without progress.
  std::function<uint64_t()> progress;  ///< Bytes so far. May be empty.
  Heartbeat heartbeat;
};

void wait_for(std::chrono::milliseconds delay, const Heartbeat& heartbeat);

}  // namespace plimsoll
