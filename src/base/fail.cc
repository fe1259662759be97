#include "base/fail.h"

#include "base/utf8.h"

namespace plimsoll {

std::string printable(std::string_view text, size_t limit) {
  std::string result;
  while (!text.empty()) {
    if (result.size() >= limit) return result + "...";
    const Utf8Char next = decode_utf8(text);
    const bool is_control = next.code_point < 0x20 || (next.code_point >= 0x7f && next.code_point < 0xa0);
    const std::string_view bytes = text.substr(0, next.length);
    if (next.status == Utf8Status::kValid && !is_control) {
      result += bytes;
    } else {
      for (const char byte : bytes) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    }
    text.remove_prefix(next.length);
  }
  return result;
}

void throw_error(ErrorKind kind, std::string_view code, fmt::string_view format, fmt::format_args args) {
  constexpr size_t kLongestMessage = 1000;
  throw Error(kind, std::string(code), printable(fmt::vformat(format, args), kLongestMessage));
}

}  // namespace plimsoll
