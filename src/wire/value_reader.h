#pragma once

// Reads the values that models write, which are JSON, Python's literals or Gemma's, and writes them as JSON.

#include <optional>
#include <string>
#include <string_view>

#include "grammar/schema_reader.h"
#include "wire/call_syntax.h"
#include "wire/cursor.h"

namespace plimsoll::wire {

/// After a failure, neither the cursor nor the JSON is of any use.
class ValueReader {
 public:
  ValueReader(Cursor& cursor, const CallSyntax& syntax) : cursor_(cursor), syntax_(syntax) {}

  /// Returns the value's type, or 0.
  grammar::Types read(std::string& json) { return read_value(json, Place::kMember, 0); }
  /// An object in braces, or Python's keyword arguments. The last brace is not written, so that `json` is not valid
  /// until the caller knows that the call is whole.
  bool read_arguments(std::string& json);
  /// A string or a bare word, and the colon after it.
  std::optional<std::string> read_key() { return read_key(":"); }
  std::optional<std::string> read_string();

  /// Whether a quote had to be taken for part of a string.
  bool has_repaired() const { return has_repaired_; }

 private:
  enum class Place : uint8_t { kKey, kMember, kItem, kKeyword };
  /// Takes a string's text piece by piece.
  struct Text {
    std::string& out;
    bool is_json;
  };

  grammar::Types read_value(std::string& json, Place place, int depth);
  grammar::Types read_number(std::string& json);
  bool read_members(std::string& json, Place place, int depth);
  std::optional<std::string> read_key(std::string_view end);
  std::string_view opening_quote() const;
  bool read_text(Text text, Place place);
  bool read_escape(std::string& character);
  bool ends_string(Cursor after, Place place, bool is_fenced) const;
  bool holds_structure(std::string_view text) const;

  Cursor& cursor_;
  const CallSyntax& syntax_;
  bool has_repaired_ = false;
};

}  // namespace plimsoll::wire
