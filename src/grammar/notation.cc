#include "grammar/notation.h"

#include <fmt/format.h>

namespace plimsoll::grammar {

std::string json_string(std::string_view text) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  std::string json;
  json.reserve(text.size() + 2);
  json += '"';
  for (const char byte : text) {
    if (const size_t index = kEscaped.find(byte); index != std::string_view::npos) {
      json += {'\\', kLetters[index]};
    } else if (static_cast<unsigned char>(byte) < 0x20) {
      json += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      json += byte;
    }
  }
  json += '"';
  return json;
}

}  // namespace plimsoll::grammar
