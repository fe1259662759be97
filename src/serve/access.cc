#include "serve/access.h"

#include <algorithm>

#include "base/ascii.h"
#include "os/socket.h"

namespace plimsoll::serve {
namespace {

/// "name:80" and "[::1]:80" without port or brackets. Empty if it has neither form.
std::string name_in_host(std::string_view host) {
  const bool has_brackets = host.starts_with('[');
  const size_t end = std::min(host.find(has_brackets ? ']' : ':'), host.size());
  if (has_brackets && end == host.size()) return "";
  const std::string_view port = host.substr(has_brackets ? end + 1 : end);
  if (!port.empty() && (port[0] != ':' || port.find_first_not_of("0123456789", 1) != std::string_view::npos)) return "";
  std::string_view name = has_brackets ? host.substr(1, end - 1) : host.substr(0, end);
  if (name.ends_with('.')) name.remove_suffix(1);
  return lower_ascii(name);
}

/// The time that it takes does not tell how much of `given` is right.
bool is_same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) difference |= static_cast<uint8_t>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

}  // namespace

bool AccessRules::allows_host(std::string_view host) const {
  const std::string name = name_in_host(host);
  return takes_any_host || name == "localhost" || name.ends_with(".localhost") || os::is_numeric_address(name) ||
         std::ranges::count(hosts, name) > 0;
}

bool AccessRules::is_listed_origin(std::string_view origin) const {
  return std::ranges::count(origins, lower_ascii(origin)) > 0;
}

bool AccessRules::allows_origin(std::string_view origin, std::string_view host) const {
  const std::string page = lower_ascii(origin);
  // The second is the server's own page behind a proxy that adds TLS.
  return page == "http://" + lower_ascii(host) || page == "https://" + lower_ascii(host) || is_listed_origin(origin);
}

std::optional<size_t> AccessRules::find_key(std::string_view authorization, std::string_view key) const {
  constexpr std::string_view kScheme = "bearer ";
  const bool has_token = lower_ascii(authorization.substr(0, kScheme.size())) == kScheme;
  const size_t start = std::min(authorization.find_first_not_of(' ', kScheme.size()), authorization.size());
  for (const std::string_view given : {key, has_token ? authorization.substr(start) : std::string_view()}) {
    for (size_t i = 0; i < api_keys.size(); ++i) {
      if (is_same_secret(given, api_keys[i])) return i;
    }
  }
  return std::nullopt;
}

}  // namespace plimsoll::serve
