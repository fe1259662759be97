#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/arithmetic.h"

// The kernel's text files. Any of them may be absent, so none of these functions throws.

namespace plimsoll {

/// Up to `limit` bytes; empty if the file cannot be read.
std::string read_text(const std::filesystem::path& path, size_t limit = kMiB);

/// Empty if the folder cannot be read.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);

/// Empty if the variable is not set.
std::filesystem::path path_from_environment(const char* name);

/// Without white space at either end, no-break spaces included.
std::string_view trim_spaces(std::string_view text);

/// The parts that are not empty.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// The number that `text` starts with. Nothing for "max" or "-1".
std::optional<uint64_t> leading_number(std::string_view text, int base = 10);

/// Word `column` of the line whose first word is `key`.
std::optional<uint64_t> number_after(std::string_view text, std::string_view key, size_t column = 1, int base = 10);

}  // namespace plimsoll
