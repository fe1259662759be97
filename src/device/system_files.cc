#include "device/system_files.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "os/file.h"

namespace plimsoll {

std::string read_text(const std::filesystem::path& path, size_t limit) {
  const os::File file(path, os::File::Mode::kRead);
  std::string text;
  char buffer[4096];
  while (text.size() < limit) {
    const size_t count = file.read({buffer, std::min(sizeof buffer, limit - text.size())}).bytes;
    if (count == 0) break;
    text.append(buffer, count);
  }
  return text;
}

std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error))
    entries.push_back(entry->path());
  return entries;
}

std::filesystem::path path_from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string_view trim_spaces(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\r", "\n", "\u00a0"}) {
      while (text.starts_with(space)) text.remove_prefix(space.size());
      while (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, begin), text.size());
    if (end > begin) parts.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return parts;
}

std::optional<uint64_t> leading_number(std::string_view text, int base) {
  uint64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number, base).ec != std::errc()) return std::nullopt;
  return number;
}

std::optional<uint64_t> number_after(std::string_view text, std::string_view key, size_t column, int base) {
  for (const std::string_view line : split(text, "\n")) {
    if (!line.starts_with(key)) continue;
    const std::vector<std::string_view> words = split(line, " \t");
    if (words.size() > column && words[0] == key) return leading_number(words[column], base);
  }
  return std::nullopt;
}

}  // namespace plimsoll
