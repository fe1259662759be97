#pragma once

// Fetches the size and byte ranges of a file on a server.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "hub/http_client.h"

namespace plimsoll {

struct RemoteFile {
  std::string name;  ///< For messages.
  std::string url;
  uint64_t size = 0;
  std::string repository;  ///< Empty unless it is on the hub.
  std::string checksum;    ///< On the hub: SHA-256 (64 digits) or a git blob id (40).
  std::string version;     ///< Elsewhere: the ETag or else Last-Modified, if the server gives one.

  /// Whether anything shows that the bytes of two replies are of the same file.
  bool is_identified() const { return !checksum.empty() || !version.empty(); }
};

/// Asks the server for a file's size and version. Nothing if it answers 404.
std::optional<RemoteFile> probe_url(HttpClient& client, const std::string& url, const std::string& name);

/// One try at passing bytes [begin, end) to `sink`, in order. Throws TransientFailure if they stop short. Returns
/// whether the server honoured the range.
bool fetch_range(HttpClient& client, const RemoteFile& file, uint64_t begin, uint64_t end,
                 const std::function<void(std::string_view)>& sink, const Heartbeat& heartbeat = {});

/// Explains a 4xx reply about a repository or one of its files.
[[noreturn]] void fail_hub_refusal(const HttpClient& client, const HttpReply& reply, const std::string& repository);
[[noreturn]] void fail_gated(const HttpClient& client, const std::string& repository);

}  // namespace plimsoll
