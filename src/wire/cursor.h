#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "grammar/schema_reader.h"

namespace plimsoll::wire {

constexpr std::string_view kSpace = " \t\r\n";

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

/// Reads what models write for values: JSON, Python's literals, and Gemma's bare keys and fenced strings.
class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  std::string_view rest() const { return rest_; }
  bool at_end() const { return without_leading_space(rest_).empty(); }
  void skip(size_t bytes) { rest_.remove_prefix(bytes); }
  /// Passes over `text` if it comes next, however the white space within it and before it differs.
  bool take(std::string_view text);
  /// Letters, digits, dots, dashes and underscores, after any white space.
  std::string_view take_name();
  /// The text up to `end`, which is passed over too.
  std::optional<std::string_view> take_until(std::string_view end);

  /// Appends the next value as JSON, and returns its type. After a 0, neither the cursor nor `json` is of any use.
  grammar::Types take_value(std::string& json, int depth = 0);
  /// A string, or a bare word up to `end`. Passes over `end`.
  std::optional<std::string> take_key(std::string_view end);
  std::optional<std::string> take_string();

 private:
  bool take_escape(std::string& text);
  grammar::Types take_number(std::string& json);
  bool take_members(std::string& json, std::string_view close, int depth);

  std::string_view rest_;
};

}  // namespace plimsoll::wire
