#pragma once

// Searches, trims, splits and parses strings of bytes, whatever the locale.

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace plimsoll {

constexpr std::string_view kAsciiSpace = " \t\r\n";
constexpr std::string_view kAsciiDigits = "0123456789";

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }
inline bool contains(std::string_view text, char byte) { return text.find(byte) != std::string_view::npos; }
template <class Range, class Value, class = std::enable_if_t<!std::is_convertible_v<Range, std::string_view>>>
bool contains(const Range& range, const Value& value) {
  return std::find(std::begin(range), std::end(range), value) != std::end(range);
}

inline bool is_ascii_digit(char byte) { return byte >= '0' && byte <= '9'; }
/// False for an empty text.
inline bool is_all_digits(std::string_view text) { return !text.empty() && std::ranges::all_of(text, is_ascii_digit); }
/// Whether a switch is set to 1, on, yes or true, in any letter case.
bool is_true_word(std::string_view word);

std::string_view trim_start(std::string_view text, std::string_view bytes = kAsciiSpace);
std::string_view trim_end(std::string_view text, std::string_view bytes = kAsciiSpace);
std::string_view trim_both(std::string_view text, std::string_view bytes = kAsciiSpace);
/// Trims no-break spaces too.
std::string_view trim_spaces(std::string_view text);

/// Each of these removes from the front of `text` what it has found there.
bool consume_prefix(std::string_view& text, std::string_view prefix);
/// 0 if the first byte is not among `bytes`.
char consume_one_of(std::string_view& text, std::string_view bytes);
std::string_view consume_digits(std::string_view& text);
/// Without its line feed.
std::string_view consume_line(std::string_view& text);

/// The parts that are not empty.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
/// Empty parts are kept.
std::vector<std::string> split_at(std::string_view text, std::string_view separators);

/// `from` is not empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// Escapes all but a URL's unreserved characters and those in `keep`.
std::string percent_encode(std::string_view text, std::string_view keep = "/");
std::string percent_decode(std::string_view text);

/// The number that `text` starts with. Nothing for "max" or "-1".
std::optional<uint64_t> leading_number(std::string_view text, int base = 10);
/// Nothing unless all of `text` is a number that T can hold. An integer may be given a base.
template <class T>
std::optional<T> parse_exact(std::string_view text, auto... base) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// The fewest bytes to insert, remove or replace to turn one text into the other.
size_t edit_distance(std::string_view from, std::string_view to);

}  // namespace plimsoll
