#include "base/strings.h"

#include <fmt/format.h>

#include <numeric>
#include <utility>

#include "base/ascii.h"

namespace plimsoll {

bool is_true_word(std::string_view word) {
  constexpr std::string_view kWords[] = {"1", "on", "yes", "true"};
  return contains(kWords, lower_ascii(word));
}

std::string_view trim_start(std::string_view text, std::string_view bytes) {
  return text.substr(std::min(text.find_first_not_of(bytes), text.size()));
}

std::string_view trim_end(std::string_view text, std::string_view bytes) {
  return text.substr(0, text.find_last_not_of(bytes) + 1);
}

std::string_view trim_both(std::string_view text, std::string_view bytes) {
  return trim_end(trim_start(text, bytes), bytes);
}

std::string_view trim_spaces(std::string_view text) {
  constexpr std::string_view kNoBreak = "\u00a0";
  for (text = trim_both(text); text.starts_with(kNoBreak);) text = trim_start(text.substr(kNoBreak.size()));
  while (text.ends_with(kNoBreak)) text = trim_end(text.substr(0, text.size() - kNoBreak.size()));
  return text;
}

bool consume_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

char consume_one_of(std::string_view& text, std::string_view bytes) {
  return !text.empty() && contains(bytes, text[0]) ? std::exchange(text, text.substr(1))[0] : '\0';
}

std::string_view consume_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of(kAsciiDigits));
  text.remove_prefix(digits.size());
  return digits;
}

std::string_view consume_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (text = trim_start(text, separators); !text.empty(); text = trim_start(text, separators)) {
    text.remove_prefix(parts.emplace_back(text.substr(0, text.find_first_of(separators))).size());
  }
  return parts;
}

std::vector<std::string> split_at(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  while (true) {
    const size_t end = text.find_first_of(separators);
    parts.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  result.append(text);
  return result;
}

std::string percent_encode(std::string_view text, std::string_view keep) {
  constexpr std::string_view kUnreserved = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~";
  std::string encoded;
  for (const char byte : text) {
    const bool is_kept = contains(kUnreserved, byte) || contains(keep, byte);
    encoded += is_kept ? std::string(1, byte) : fmt::format("%{:02X}", static_cast<unsigned char>(byte));
  }
  return encoded;
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    const auto byte = text[0] == '%' && text.size() >= 3 ? parse_exact<uint8_t>(text.substr(1, 2), 16) : std::nullopt;
    decoded += byte ? static_cast<char>(*byte) : text[0];
    text.remove_prefix(byte ? 3 : 1);
  }
  return decoded;
}

std::optional<uint64_t> leading_number(std::string_view text, int base) {
  uint64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number, base).ec != std::errc()) return std::nullopt;
  return number;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      diagonal =
          std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == to[i - 1] ? 0 : 1)}));
    }
  }
  return row.back();
}

}  // namespace plimsoll
