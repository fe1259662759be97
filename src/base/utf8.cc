#include "base/utf8.h"

namespace plimsoll {

Utf8Char decode_utf8(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1, Utf8Status::kValid};
  if (lead < 0xc2 || lead > 0xf4) return {kReplacementCharacter, 1, Utf8Status::kInvalid};

  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  char32_t code_point = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    if (i == text.size()) return {kReplacementCharacter, i, Utf8Status::kIncomplete};
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < low || byte > high) return {kReplacementCharacter, i, Utf8Status::kInvalid};
    code_point = code_point << 6 | (byte & 0x3fU);
    low = 0x80;
    high = 0xbf;
  }
  return {code_point, length, Utf8Status::kValid};
}

void append_utf8(std::string& text, char32_t code_point) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  const int trailing = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xff80U >> trailing | code_point >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) text += static_cast<char>(0x80U | (code_point >> (6 * i) & 0x3fU));
}

size_t find_invalid_utf8(std::string_view text) {
  for (size_t offset = 0; offset < text.size();) {
    const Utf8Char next = decode_utf8(text.substr(offset));
    if (next.status != Utf8Status::kValid) return offset;
    offset += next.length;
  }
  return std::string_view::npos;
}

}  // namespace plimsoll
