#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

std::string_view trim_blanks(std::string_view text);
/// Empty pieces are kept.
std::vector<std::string> split_at(std::string_view text, std::string_view separators);
bool contains_name(const std::vector<std::string>& names, std::string_view name);
/// What follows the last slash.
std::string last_segment(std::string_view path);

/// Exactly `digits` lower-case hexadecimal digits.
bool is_hex(std::string_view text, size_t digits);
inline bool is_commit_id(std::string_view text) { return is_hex(text, 40); }
/// Whether an untrusted name stays inside the folder that it is joined to.
bool is_safe_relative_path(std::string_view path);

/// Escapes all but unreserved characters and those in `keep`.
std::string percent_encode(std::string_view text, std::string_view keep = "/");
std::string percent_decode(std::string_view text);

}  // namespace plimsoll
