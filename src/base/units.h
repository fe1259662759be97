#pragma once

// Parses and formats sizes and counts as people write them.

#include <cstdint>
#include <string>
#include <string_view>

namespace plimsoll {

/// "1.5G", "512 MiB", "8gb", "80%" or plain bytes, rounded down. K, M, G, T, Gi and GiB are binary, GB is decimal, and
/// a percentage is of `available_bytes`. Throws kUsage for anything else.
uint64_t parse_size(std::string_view text, uint64_t available_bytes);

/// A whole number, with an optional binary K, M or G: "32k" is 32,768. Throws kUsage for anything else.
uint64_t parse_count(std::string_view text);

/// "1.23 GiB", "412 MiB", "17 B"
std::string format_bytes(uint64_t bytes);

/// "134.5 M", "1.24 B", "512"
std::string format_count(uint64_t count);

}  // namespace plimsoll
