#pragma once

// Makes HTTP GET requests with libcurl, one at a time or several at once.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/hub_settings.h"
#include "hub/retry.h"

namespace plimsoll {

struct HttpReply {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< By lower-case name.

  bool ok() const { return status >= 200 && status < 300; }
  /// Empty if absent.
  std::string header(const std::string& name) const;
};

struct HttpRequest {
  std::string url;
  std::string range;               ///< Such as "0-99". Empty for everything.
  std::chrono::seconds timeout{};  ///< The longest silence.
  /// Gets the body of a successful reply, piece by piece. Returns false to hang up.
  std::function<bool(const HttpReply&, std::string_view)> on_body;
  Heartbeat heartbeat;
};

/// For something that would have to be downloaded.
[[noreturn]] void fail_offline(std::string_view subject);

/// GET requests, from any thread. libcurl holds memory only during a request, or while a KeepAlive exists.
class HttpClient {
 public:
  /// The token is sent to the endpoint's scheme, host and port, and a URL's password to its own, and nowhere else.
  HttpClient(HubSettings settings, OnWait on_wait);
  ~HttpClient();

  const HubSettings& settings() const { return settings_; }

  /// One try, following redirects. Throws TransientFailure where another try might work, 429 and 5xx included.
  HttpReply get(const HttpRequest& request);
  /// Repeats `attempt` with back-off while it throws TransientFailure. `subject` names what is fetched.
  void retry(const std::string& subject, const RetryPolicy& policy, const std::function<void()>& attempt);

  /// Lets the requests in a scope share their connections.
  class KeepAlive {
   public:
    explicit KeepAlive(HttpClient& client);
    KeepAlive(const KeepAlive&) = delete;
    KeepAlive& operator=(const KeepAlive&) = delete;
    ~KeepAlive();

   private:
    HttpClient& client_;
  };

 private:
  class Session;
  /// Puts a session back among the idle ones.
  using BorrowedSession = std::unique_ptr<Session, std::function<void(Session*)>>;

  BorrowedSession borrow_session();
  void announce_wait(const std::string& cause, std::chrono::seconds delay);

  HubSettings settings_;
  OnWait on_wait_;
  std::mutex mutex_;
  std::chrono::steady_clock::time_point announced_until_;
  std::vector<std::unique_ptr<Session>> idle_sessions_;
  int keep_alive_count_ = 0;
};

/// Calls `request` for each index below `count`, eight at a time. After a failure no more are started, and the
/// failure of the lowest index is thrown.
void request_in_parallel(size_t count, const std::function<void(size_t)>& request);

}  // namespace plimsoll
