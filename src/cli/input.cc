#include "cli/input.h"

#include <fcntl.h>

#include <cerrno>
#include <charconv>
#include <cstring>

#include "base/arithmetic.h"
#include "base/file_descriptor.h"
#include "base/units.h"
#include "base/utf8.h"

namespace plimsoll {

std::string read_text_file(const std::string& path, uint64_t limit_bytes) {
  const FileDescriptor file(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  char buffer[16 * kKiB];
  for (ssize_t count = 1; count != 0;) {
    count = file ? ::read(file.get(), buffer, sizeof(buffer)) : -1;
    if (count < 0) {
      fail(errno == ENOENT || errno == EISDIR ? ErrorKind::kUsage : ErrorKind::kFailed, "cannot_open",
           "cannot read {}: {}; check the path and its permissions", path, std::strerror(errno));
    }
    text.append(buffer, count);
    if (text.size() > limit_bytes) {
      fail(ErrorKind::kUsage, "text_too_long", "{} is longer than the limit of {}; split it", path,
           format_bytes(limit_bytes));
    }
  }
  std::optional<std::string> decoded = decode_saved_text(std::move(text));
  if (!decoded) fail(ErrorKind::kUsage, "bad_text", "{} is damaged UTF-16; save it as UTF-8", path);
  return std::move(*decoded);
}

bool has_input(const Arguments& arguments) {
  const int given = (arguments.prompt ? 1 : 0) + (arguments.file ? 1 : 0) + (arguments.tokens ? 1 : 0);
  if (given > 1) fail(ErrorKind::kUsage, "usage", "-p, -f and --tokens are each the whole input; give only one");
  return given == 1;
}

bool wants_chat(const Arguments& arguments) {
  return arguments.chat || (!has_input(arguments) && ::isatty(STDIN_FILENO) != 0);
}

std::string read_input_text(const Arguments& arguments) {
  if (!has_input(arguments) && ::isatty(STDIN_FILENO) != 0) {
    fail(ErrorKind::kUsage, "usage", "there is no text; give one with -p TEXT or -f FILE");
  }
  return arguments.prompt ? *arguments.prompt : read_text_file(arguments.file.value_or("-"));
}

std::vector<Token> parse_tokens(std::string_view text) {
  constexpr std::string_view kSeparators = ", \t\r\n[]";
  std::vector<Token> tokens;
  for (size_t start = 0; (start = text.find_first_not_of(kSeparators, start)) != std::string_view::npos;) {
    const std::string_view word = text.substr(start, text.find_first_of(kSeparators, start) - start);
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), tokens.emplace_back());
    if (error != std::errc() || end != word.data() + word.size()) {
      fail(ErrorKind::kUsage, "bad_value", "--tokens: \"{}\" is not a token id; write them as 1,2,3", printable(word));
    }
    start += word.size();
  }
  return tokens;
}

}  // namespace plimsoll
