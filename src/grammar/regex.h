#pragma once

// Parses the regular expressions of JSON Schema's `pattern`: ECMA-262's, without back-references, and with look-ahead
// only straight after the first `^`.

#include <string>
#include <string_view>
#include <vector>

#include "grammar/characters.h"

namespace plimsoll::grammar {

struct Regex {
  enum class Kind : uint8_t { kCharacter, kSequence, kChoice, kRepeat, kStart, kEnd, kAhead, kNotAhead };

  Kind kind = Kind::kSequence;
  Characters characters;
  std::vector<Regex> parts;
  uint16_t least = 0;
  uint16_t most = 0;
};

/// What a whole string must be to contain a match. Throws kUsage, naming what is not supported.
Regex parse_regex(std::string_view pattern);

/// The same for a pattern of our own, which may have any length.
Regex parse_own_regex(std::string_view pattern);

/// A pattern for this text. Its white space stands for any, or none.
std::string loose_pattern(std::string_view text);

/// Whether add_regex can follow it: it has no look-ahead, and no anchor within a group.
bool is_plain(const Regex& regex);
/// Whether the character is in one of its classes.
bool mentions(const Regex& regex, char32_t character);

/// Narrows the result of parse_regex to these lengths. False if that takes more than changing one repeat's counts.
bool limit_length(Regex& regex, uint16_t least, uint16_t most);

NodeId add_regex(Builder& builder, const Regex& regex, Escaping escaping, NodeId next,
                 Plain plain = Plain::kMayBeEscaped);

}  // namespace plimsoll::grammar
