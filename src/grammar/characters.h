#pragma once

// Sets of Unicode characters, and their bytes inside a string.

#include <vector>

#include "grammar/grammar.h"

namespace plimsoll::grammar {

constexpr char32_t kLastCharacter = 0x10ffff;

struct CharacterRange {
  char32_t first;
  char32_t last;

  bool operator==(const CharacterRange&) const = default;
};
/// In any order, and they may overlap.
using Characters = std::vector<CharacterRange>;

/// In order, and apart.
Characters complement(Characters characters);
bool contains(const Characters& characters, char32_t character);

enum class Escaping : uint8_t {
  kJson,
  kSingleQuotes,  ///< JSON's escapes, with the two quotes' parts exchanged.
  kNone,
};

/// One of the characters, in any of its spellings. Surrogates are left out.
NodeId add_character(Builder& builder, const Characters& characters, Escaping escaping, NodeId next);

/// Letters, digits and four signs, which no writer of JSON escapes. In keys and constants they stand only for
/// themselves, which keeps a grammar with many of those small.
const Characters& plain_characters();

/// This text, which is UTF-8.
NodeId add_text(Builder& builder, std::string_view text, Escaping escaping, NodeId next);

}  // namespace plimsoll::grammar
