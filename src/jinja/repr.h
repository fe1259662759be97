#pragma once

// Converts values to text, as Python's str() and repr() do.

#include "jinja/traced_text.h"
#include "jinja/value.h"

namespace plimsoll::jinja {

/// Python's str(), which is what `{{ value }}` prints.
void append_str(TracedText& out, const Value& value);
/// The same as a Value. A string is returned as it is.
Value to_string(const Value& value);
/// The `escape` filter: markup is left alone, and anything else becomes markup.
Value to_escaped(const Value& value);

/// Python's repr().
void append_repr(Text& out, const Value& value);
void append_repr(Text& out, const Entries& entries);

/// Appends `prefix` and `digits` lower-case hexadecimal digits.
void append_hex_escape(Text& out, std::string_view prefix, char32_t code, int digits);

}  // namespace plimsoll::jinja
