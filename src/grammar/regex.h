#pragma once

// The regular expressions of JSON Schema's `pattern`: ECMA-262's, without look-around and back-references.

#include <string_view>
#include <vector>

#include "grammar/characters.h"

namespace plimsoll::grammar {

struct Regex {
  enum class Kind : uint8_t { kCharacter, kSequence, kChoice, kRepeat };

  Kind kind = Kind::kSequence;
  Characters characters;
  std::vector<Regex> parts;
  uint16_t least = 0;
  uint16_t most = 0;
};

/// What a whole string must be to contain a match. Throws kUsage, naming what is not supported.
Regex parse_regex(std::string_view pattern);

/// Narrows the result of parse_regex to these lengths. False if that takes more than changing one repeat's counts.
bool limit_length(Regex& regex, uint16_t least, uint16_t most);

NodeId add_regex(Builder& builder, const Regex& regex, Escaping escaping, NodeId next);

/// The pattern of a `format`, or empty for one that is only a note.
std::string_view format_pattern(std::string_view format);

}  // namespace plimsoll::grammar
