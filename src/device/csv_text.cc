#include "device/csv_text.h"

#include "base/utf8.h"
#include "device/system_files.h"

namespace plimsoll {

std::optional<std::string> table_text(std::string bytes) {
  const std::optional<std::string> decoded = decode_saved_text(std::move(bytes));
  if (!decoded || decoded->find('\0') != std::string::npos) return std::nullopt;
  const bool is_utf8 = find_invalid_utf8(*decoded) == std::string::npos;
  std::string text;
  char previous = 0;
  for (const char byte : *decoded) {
    if (!is_utf8 && static_cast<unsigned char>(byte) >= 0x80) {
      append_utf8(text, static_cast<unsigned char>(byte));
    } else if (byte != '\n' || previous != '\r') {
      text += byte == '\r' ? '\n' : byte;
    }
    previous = byte;
  }
  return text;
}

std::optional<std::vector<std::string>> take_record(std::string_view& rest, char delimiter) {
  std::vector<std::string> fields(1);
  bool quoted = false;
  bool blank = true;
  while (!rest.empty()) {
    const char letter = rest.front();
    rest.remove_prefix(1);
    if (letter == '"' && quoted && rest.starts_with('"')) {
      fields.back() += letter;
      rest.remove_prefix(1);
    } else if (letter == '"' && (quoted || blank)) {
      quoted = !quoted;
      blank = false;
    } else if (letter == '\n' && !quoted) {
      break;
    } else if (letter == delimiter && !quoted) {
      fields.emplace_back();
      blank = true;
    } else {
      fields.back() += letter;
      blank = blank && letter == ' ';
    }
  }
  if (quoted) return std::nullopt;
  for (std::string& field : fields) field = std::string(trim_spaces(field));
  return fields;
}

}  // namespace plimsoll
