#pragma once

// Adds sets of Unicode characters to a grammar, as their bytes inside a string.

#include <string_view>
#include <utility>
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
bool has_character(const Characters& characters, char32_t character);

/// Letters, digits, space, "_", "-" and "." are plain: no writer of JSON escapes them. Where they stand only for
/// themselves, as in keys, constants and formats, a grammar is much smaller.
enum class Plain : uint8_t { kMayBeEscaped, kNeverEscaped };

enum class Escaping : uint8_t {
  kJson,
  kSingleQuotes,  ///< JSON's escapes, with the two quotes' parts exchanged.
  kNone,
};

/// One of the characters, in any of its spellings. Surrogates are left out.
NodeId add_character(Builder& builder, const Characters& characters, Escaping escaping, NodeId next);

/// The characters that are written as one byte each, in ASCII, and those that have more spellings or more bytes.
std::pair<ByteSet, Characters> split_off_bytes(const Characters& characters, Escaping escaping, Plain plain);

/// This text, which is UTF-8, with its plain characters never escaped.
NodeId add_text(Builder& builder, std::string_view text, Escaping escaping, NodeId next);

}  // namespace plimsoll::grammar
