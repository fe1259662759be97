#include "grammar/characters.h"

#include <algorithm>
#include <string>

#include "base/utf8.h"

namespace plimsoll::grammar {
namespace {

/// Splits a range beyond ASCII until each byte of its UTF-8 has a range of its own.
NodeId add_wide_range(Builder& builder, char32_t first, char32_t last, NodeId next) {
  if (first > last || (first >= 0xd800 && last <= 0xdfff)) return kNever;
  const auto split_after = [&](char32_t middle) {
    const NodeId lower = add_wide_range(builder, first, middle, next);
    return builder.either(lower, add_wide_range(builder, middle + 1, last, next));
  };
  for (const char32_t edge : {0x7ff, 0xd7ff, 0xdfff, 0xffff}) {
    if (first <= edge && edge < last) return split_after(edge);
  }
  for (const char32_t low_bits : {0x3f, 0xfff, 0x3ffff}) {
    if ((first | low_bits) == (last | low_bits)) break;
    if ((first & low_bits) != 0) return split_after(first | low_bits);
    if ((last & low_bits) != low_bits) return split_after((last & ~low_bits) - 1);
  }
  std::string low;
  std::string high;
  append_utf8(low, first);
  append_utf8(high, last);
  for (size_t i = low.size(); i-- > 0;) {
    next = builder.byte(byte_range(static_cast<unsigned char>(low[i]), static_cast<unsigned char>(high[i])), next);
  }
  return next;
}

}  // namespace

Characters complement(Characters characters) {
  std::sort(characters.begin(), characters.end(), [](auto a, auto b) { return a.first < b.first; });
  Characters others;
  char32_t from = 0;
  for (const CharacterRange& range : characters) {
    if (range.first > from) others.push_back({from, range.first - 1});
    from = std::max<char32_t>(from, range.last + 1);
  }
  if (from <= kLastCharacter) others.push_back({from, kLastCharacter});
  return others;
}

NodeId add_character(Builder& builder, const Characters& characters, Escaping escaping, NodeId next) {
  ByteSet ascii;
  NodeId ways = kNever;
  for (const CharacterRange& range : characters) {
    ascii |= byte_range(range.first, std::min<char32_t>(range.last, 0x7f));
    ways = builder.either(ways, add_wide_range(builder, std::max<char32_t>(range.first, 0x80), range.last, next));
  }
  if (escaping == Escaping::kNone) return builder.either(ways, builder.byte(ascii & ~bytes_of("<"), next));

  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  ByteSet letters;
  for (size_t i = 0; i < kEscaped.size(); ++i) letters[kLetters[i]] = ascii[kEscaped[i]];
  ways = builder.either(ways, builder.literal("\\", builder.byte(letters, next)));
  return builder.either(ways, builder.byte(ascii & ~byte_range(0, 0x1f) & ~bytes_of(kEscaped), next));
}

NodeId add_any_json_character(Builder& builder, NodeId next) {
  const ByteSet hex = bytes_of("0123456789abcdefABCDEF");
  const ByteSet d = bytes_of("dD");
  const auto code = [&](const ByteSet& first, const ByteSet& second, NodeId after) {
    return builder.literal("\\u",
                           builder.byte(first, builder.byte(second, builder.byte(hex, builder.byte(hex, after)))));
  };
  NodeId ways = add_character(builder, {{0, kLastCharacter}}, Escaping::kJson, next);
  ways = builder.either(ways, builder.literal("\\/", next));
  ways = builder.either(ways, code(hex & ~d, hex, next));
  ways = builder.either(ways, code(d, byte_range('0', '7'), next));
  return builder.either(ways, code(d, bytes_of("89abAB"), code(d, bytes_of("cdefCDEF"), next)));
}

}  // namespace plimsoll::grammar
