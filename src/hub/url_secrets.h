#pragma once

// Hides the parts of a URL that may be secrets: its user, its password and its query.

#include <string>
#include <string_view>

namespace plimsoll {

/// Without them, and without the fragment.
std::string displayed_url(std::string_view url);
/// displayed_url() of a text that is a URL, or one that lacks only its scheme. Any other text stays as it is.
std::string without_url_secrets(std::string_view text);

/// Gives the name by which a MODEL argument goes from here on, which is safe to show and to store. The process keeps
/// the secrets aside for its downloads. Where two URLs differ in nothing else, the later name ends in "#2".
std::string withhold_url_secrets(const std::string& model);
/// The argument behind such a name, only to make requests with. Any other name stays as it is.
std::string with_url_secrets(const std::string& name);

}  // namespace plimsoll
