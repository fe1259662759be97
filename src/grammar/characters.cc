#include "grammar/characters.h"

#include <algorithm>
#include <string>

#include "base/utf8.h"

namespace plimsoll::grammar {
namespace {

const Characters& plain_characters() {
  static const Characters plain = {{' ', ' '}, {'-', '.'}, {'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  return plain;
}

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

/// Four digits, in either case.
NodeId add_hexadecimal(Builder& builder, char32_t first, char32_t last, NodeId next) {
  return builder.digits(static_cast<int>(first), static_cast<int>(last), 16, 0x1000, next);
}

/// What follows the "\u" of a character of the range.
NodeId add_code_units(Builder& builder, char32_t first, char32_t last, NodeId next) {
  if (first >= 0xd800 && last <= 0xdfff) return kNever;
  const auto split_after = [&](char32_t middle) {
    const NodeId lower = add_code_units(builder, first, middle, next);
    return builder.either(lower, add_code_units(builder, middle + 1, last, next));
  };
  for (const char32_t edge : {0xd7ff, 0xdfff, 0xffff}) {
    if (first <= edge && edge < last) return split_after(edge);
  }
  if (last <= 0xffff) return add_hexadecimal(builder, first, last, next);
  constexpr char32_t kLowBits = 0x3ff;
  if (first >> 10 != last >> 10) {
    if ((first & kLowBits) != 0) return split_after(first | kLowBits);
    if ((last & kLowBits) != kLowBits) return split_after((last & ~kLowBits) - 1);
  }
  const NodeId low = add_hexadecimal(builder, 0xdc00 + (first & kLowBits), 0xdc00 + (last & kLowBits), next);
  return add_hexadecimal(builder, 0xd7c0 + (first >> 10), 0xd7c0 + (last >> 10), builder.literal("\\u", low));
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

bool has_character(const Characters& characters, char32_t character) {
  return std::ranges::any_of(characters,
                             [&](auto range) { return range.first <= character && character <= range.last; });
}

NodeId add_character(Builder& builder, const Characters& characters, Escaping escaping, NodeId next) {
  ByteSet ascii;
  NodeId ways = kNever;
  NodeId units = kNever;
  for (const CharacterRange& range : complement(complement(characters))) {
    ascii |= byte_range(range.first, std::min<char32_t>(range.last, 0x7f));
    ways = builder.either(ways, add_wide_range(builder, std::max<char32_t>(range.first, 0x80), range.last, next));
    if (escaping != Escaping::kNone)
      units = builder.either(units, add_code_units(builder, range.first, range.last, next));
  }
  if (escaping == Escaping::kNone) return builder.either(ways, builder.byte(ascii, next));

  constexpr std::string_view kEscaped = "\"\\/\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  const char quote = escaping == Escaping::kJson ? '"' : '\'';
  ByteSet letters;
  for (size_t i = 0; i < kEscaped.size(); ++i) letters[kLetters[i]] = ascii[kEscaped[i]];
  letters[quote] = ascii[quote];
  const NodeId escape = builder.either(builder.byte(letters, next), builder.literal("u", units));
  ways = builder.either(ways, builder.literal("\\", escape));
  return builder.either(ways, builder.byte(ascii.reset('\\').reset(quote) & ~byte_range(0, 0x1f), next));
}

std::pair<ByteSet, Characters> split_off_bytes(const Characters& characters, Escaping escaping, Plain plain) {
  const Characters direct = escaping == Escaping::kNone     ? Characters{{0, 0x7f}}
                            : plain == Plain::kNeverEscaped ? plain_characters()
                                                            : Characters();
  const auto ascii_of = [](const Characters& set) {
    ByteSet bytes;
    for (const CharacterRange& range : set) bytes |= byte_range(range.first, std::min<char32_t>(range.last, 0x7f));
    return bytes;
  };
  Characters left_out = complement(characters);
  left_out.insert(left_out.end(), direct.begin(), direct.end());
  return {ascii_of(characters) & ascii_of(direct), complement(std::move(left_out))};
}

NodeId add_text(Builder& builder, std::string_view text, Escaping escaping, NodeId next) {
  if (escaping == Escaping::kNone) return builder.literal(text, next);
  while (!text.empty()) {
    size_t start = text.size() - 1;
    while (start > 0 && is_utf8_continuation(text[start])) --start;
    const char32_t last = decode_utf8(text.substr(start)).code_point;
    next = has_character(plain_characters(), last)
               ? builder.literal(text.substr(start), next)
               : builder.call(add_character(builder, {{last, last}}, escaping, kReturn), next);
    text = text.substr(0, start);
  }
  return next;
}

}  // namespace plimsoll::grammar
