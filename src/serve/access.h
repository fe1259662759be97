#pragma once

// Decides who may call the server. Any web page can make a browser send requests to a local port, directly or under a
// name of its own that it has pointed at 127.0.0.1. The Origin header gives away the first, and the Host header the
// second.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll::serve {

struct AccessRules {
  std::vector<std::string> api_keys;
  std::vector<std::string> hosts;    ///< Names besides localhost, in lower case.
  std::vector<std::string> origins;  ///< Pages besides the server's own, in lower case.
  bool takes_any_host = false;

  /// The header's value, with or without a port. An address in numbers is always allowed: it cannot be repointed.
  bool allows_host(std::string_view host) const;
  bool is_listed_origin(std::string_view origin) const;
  bool allows_origin(std::string_view origin, std::string_view host) const;
  /// The values of Authorization and x-api-key, of which either may carry it. Returns which of the keys it is.
  std::optional<size_t> find_key(std::string_view authorization, std::string_view key) const;
};

}  // namespace plimsoll::serve
