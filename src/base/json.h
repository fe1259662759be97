#pragma once

// Parses untrusted JSON, and writes JSON.

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace plimsoll {

/// Keeps keys in order, as chat templates and readers of our output expect.
using Json = nlohmann::ordered_json;

/// Parses untrusted JSON as Python writes and Windows saves it: bare NaN and Infinity, a byte-order mark, UTF-16.
/// Throws kBadModel, naming `name`, for bad syntax, nesting deeper than 64 or more than a million values.
Json parse_json(std::string_view text, std::string_view name);

/// Null unless `object` is one that has the key.
const Json* find_member(const Json& object, const char* key);
/// Empty unless that member is a string.
std::string string_member(const Json& object, const char* key);

/// Never throws: invalid UTF-8 becomes U+FFFD. A negative `indent` gives one line.
std::string dump_json(const Json& json, int indent = 2);

}  // namespace plimsoll
