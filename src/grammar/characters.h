#pragma once

// Sets of Unicode characters, and their bytes inside a string.

#include <vector>

#include "grammar/grammar.h"

namespace plimsoll::grammar {

constexpr char32_t kLastCharacter = 0x10ffff;

struct CharacterRange {
  char32_t first;
  char32_t last;
};
/// In any order, and they may overlap.
using Characters = std::vector<CharacterRange>;

Characters complement(Characters characters);

enum class Escaping : uint8_t {
  kJson,
  kNone,  ///< For text that a tag ends, so "<" is left out.
};

/// One of the characters. Surrogates are left out.
NodeId add_character(Builder& builder, const Characters& characters, Escaping escaping, NodeId next);

/// Any one character of a JSON string, in any of its spellings.
NodeId add_any_json_character(Builder& builder, NodeId next);

}  // namespace plimsoll::grammar
