#pragma once

#include <chrono>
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

/// A whole decimal number, as in a header.
std::optional<uint64_t> parse_header_number(std::string_view text);

/// GET requests, from any thread. libcurl holds memory only during a request, or while a KeepAlive exists.
class HttpClient {
 public:
  /// The token is sent to the endpoint's scheme, host and port, and a URL's password to its own, and nowhere else.
  HttpClient(HubSettings settings, OnWait on_wait);
  ~HttpClient();

  const HubSettings& settings() const { return settings_; }

  /// One try, following redirects. Throws TransientFailure where another try might work, 429 and 5xx included.
  HttpReply get(const HttpRequest& request);
  /// with_retries(), telling of the waits that a server asks for.
  void retry(const std::string& subject, RetryPolicy policy, const std::function<void()>& attempt);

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
  using LentSession = std::unique_ptr<Session, std::function<void(Session*)>>;

  LentSession borrow_session();

  HubSettings settings_;
  OnWait on_wait_;
  std::mutex mutex_;
  std::chrono::steady_clock::time_point announced_until_;
  std::vector<std::unique_ptr<Session>> idle_sessions_;
  int keepers_ = 0;
};

}  // namespace plimsoll
