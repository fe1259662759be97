#pragma once

// Gives each value of JSON Schema's `format` a pattern that follows its RFC.

#include <string>
#include <string_view>

#include "grammar/grammar.h"

namespace plimsoll::grammar {

struct StringFormat {
  std::string_view name;
  std::string pattern;
  uint16_t longest = kUnbounded;
};

/// Null for a format that is only a note.
const StringFormat* find_string_format(std::string_view name);

}  // namespace plimsoll::grammar
