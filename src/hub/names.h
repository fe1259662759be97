#pragma once

// Checks the file names and ids that a server sends.

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

/// What follows the last slash.
std::string last_segment(std::string_view path);

/// Exactly `digits` lower-case hexadecimal digits.
bool is_hex(std::string_view text, size_t digits);
inline bool is_commit_id(std::string_view text) { return is_hex(text, 40); }
/// Whether an untrusted name stays inside the folder that it is joined to.
bool is_safe_relative_path(std::string_view path);

}  // namespace plimsoll
