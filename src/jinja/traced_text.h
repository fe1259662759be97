#pragma once

// Builds strings that remember which of their bytes are the template's own. A byte is untrusted unless it is copied
// through here, so an operation that does not trace can lose a control token, but never make one.

#include "jinja/value.h"

namespace plimsoll::jinja {

struct TracedText {
  Text text;  ///< What is appended to it directly is untrusted.
  Vector<TextSpan> trusted;

  void append_trusted(std::string_view more);
  void append(const Value& string) { append(string, string.text()); }
  /// `part` points into the text of `string`.
  void append(const Value& string, std::string_view part);
};

/// `part` points into the text of `string`.
Value substring(const Value& string, std::string_view part);
/// `changed` was made from `string` alone. It is trusted if all of that is, or byte for byte if it is as long.
Value derived_from(const Value& string, Text changed);
/// A string from outside the template, in which `trusted_text` may have marked some parts.
Value from_marked(std::string_view marked);

}  // namespace plimsoll::jinja
