#include "wire/cursor.h"

#include <algorithm>
#include <charconv>

#include "base/utf8.h"
#include "wire/json_text.h"

namespace plimsoll::wire {
namespace {

constexpr int kDeepestValue = 200;  // More than a grammar can write.
constexpr std::string_view kGemmaQuote = "<|\"|>";

bool is_space(char byte) { return kSpace.find(byte) != std::string_view::npos; }

std::optional<char32_t> read_hexadecimal(std::string_view text, size_t digits) {
  uint32_t value = 0;
  if (text.size() < digits ||
      std::from_chars(text.data(), text.data() + digits, value, 16).ptr != text.data() + digits) {
    return std::nullopt;
  }
  return value;
}

}  // namespace

std::string_view without_leading_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kSpace), text.size()));
}

std::string_view without_trailing_space(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

bool Cursor::take(std::string_view text) {
  std::string_view rest = rest_;
  for (const char byte : text) {
    if (is_space(byte)) continue;
    rest = without_leading_space(rest);
    if (!rest.starts_with(byte)) return false;
    rest.remove_prefix(1);
  }
  rest_ = rest;
  return true;
}

std::string_view Cursor::take_name() {
  rest_ = without_leading_space(rest_);
  const std::string_view name =
      rest_.substr(0, rest_.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."));
  skip(name.size());
  return name;
}

std::optional<std::string_view> Cursor::take_until(std::string_view end) {
  const size_t length = rest_.find(end);
  if (length == std::string_view::npos) return std::nullopt;
  const std::string_view text = rest_.substr(0, length);
  skip(length + end.size());
  return text;
}

bool Cursor::take_escape(std::string& text) {
  constexpr std::string_view kLetters = "\"'\\/bfnrt";
  constexpr std::string_view kMeanings = "\"'\\/\b\f\n\r\t";
  if (rest_.size() < 2 || rest_[0] != '\\') return false;
  if (const size_t index = kLetters.find(rest_[1]); index != std::string_view::npos) {
    text += kMeanings[index];
    skip(2);
    return true;
  }
  std::optional<char32_t> code = rest_[1] == 'u' ? read_hexadecimal(rest_.substr(2), 4) : std::nullopt;
  if (!code) return false;
  skip(6);
  const char32_t low = rest_.starts_with("\\u") ? read_hexadecimal(rest_.substr(2), 4).value_or(0) : 0;
  if (*code >> 10 == 0xd800 >> 10 && low >> 10 == 0xdc00 >> 10) {
    code = 0x10000 + ((*code & 0x3ff) << 10 | (low & 0x3ff));
    skip(6);
  }
  append_utf8(text, *code >= 0xd800 && *code <= 0xdfff ? kReplacementCharacter : *code);
  return true;
}

std::optional<std::string> Cursor::take_string() {
  if (take(kGemmaQuote)) {
    const std::optional<std::string_view> text = take_until(kGemmaQuote);
    return text ? std::optional<std::string>(*text) : std::nullopt;
  }
  rest_ = without_leading_space(rest_);
  if (!rest_.starts_with('"') && !rest_.starts_with('\'')) return std::nullopt;
  const char quote = rest_[0];
  std::string text;
  for (skip(1); !rest_.empty();) {
    if (take_escape(text)) continue;
    const char byte = rest_[0];
    skip(1);
    // LFM2's templates escape nothing, so a quote ends the string only where a value could end.
    if (byte == quote && (at_end() || without_leading_space(rest_).substr(0, 1).find_first_of(",:]})") == 0))
      return text;
    text += byte;
  }
  return std::nullopt;
}

std::optional<std::string> Cursor::take_key(std::string_view end) {
  rest_ = without_leading_space(rest_);
  if (rest_.starts_with('"') || rest_.starts_with('\'') || rest_.starts_with(kGemmaQuote)) {
    std::optional<std::string> key = take_string();
    if (!take(end)) key.reset();
    return key;
  }
  const std::optional<std::string_view> word = take_until(end);
  if (!word || word->empty() || word->find_first_of("\n\"{}") != std::string_view::npos) return std::nullopt;
  return std::string(without_trailing_space(*word));
}

grammar::Types Cursor::take_number(std::string& json) {
  size_t length = rest_.starts_with('-') ? 1 : 0;
  const auto digits = [&] {
    const size_t start = length;
    length = std::min(rest_.find_first_not_of("0123456789", start), rest_.size());
    return rest_.substr(start, length - start);
  };
  const auto next_is = [&](std::string_view bytes) {
    const bool found = length < rest_.size() && bytes.find(rest_[length]) != std::string_view::npos;
    length += found ? 1 : 0;
    return found;
  };
  const std::string_view whole = digits();
  if (whole.empty() || (whole.size() > 1 && whole[0] == '0')) return 0;
  const size_t whole_length = length;
  if (next_is(".") && digits().empty()) return 0;
  if (next_is("eE")) {
    next_is("+-");
    if (digits().empty()) return 0;
  }
  json += rest_.substr(0, length);
  skip(length);
  return length == whole_length ? grammar::kIntegerType : grammar::kFractionType;
}

bool Cursor::take_members(std::string& json, std::string_view close, int depth) {
  for (bool first = true; !take(close); first = false) {
    if (!first && !take(",")) return false;
    if (take(close)) break;
    if (!first) json += ',';
    if (close == "}") {
      const std::optional<std::string> key = take_key(":");
      if (!key) return false;
      json.append(json_string(*key)).append(":");
    }
    if (take_value(json, depth + 1) == 0) return false;
  }
  json += close;
  return true;
}

grammar::Types Cursor::take_value(std::string& json, int depth) {
  rest_ = without_leading_space(rest_);
  if (depth > kDeepestValue || rest_.empty()) return 0;
  if (rest_[0] == '{' || rest_[0] == '[') {
    const bool is_object = rest_[0] == '{';
    json += rest_[0];
    skip(1);
    if (!take_members(json, is_object ? "}" : "]", depth)) return 0;
    return is_object ? grammar::kObjectType : grammar::kArrayType;
  }
  constexpr std::pair<std::string_view, std::string_view> kWords[] = {
      {"true", "True"}, {"false", "False"}, {"null", "None"}};
  for (const auto& [word, python] : kWords) {
    if (!rest_.starts_with(word) && !rest_.starts_with(python)) continue;
    skip(word.size());
    json += word;
    return word == "null" ? grammar::kNullType : grammar::kBooleanType;
  }
  if (rest_[0] == '-' || (rest_[0] >= '0' && rest_[0] <= '9')) return take_number(json);
  const std::optional<std::string> text = take_string();
  if (text) json += json_string(*text);
  return text ? grammar::kStringType : 0;
}

}  // namespace plimsoll::wire
