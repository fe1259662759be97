#include "cli/input.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/arithmetic.h"
#include "base/units.h"
#include "base/utf8.h"
#include "cli/command_line.h"
#include "cli/console.h"
#include "os/file.h"
#include "os/terminal.h"

namespace plimsoll {
namespace {

std::string name_of_file(const std::string& path) { return path == "-" ? "standard input" : path; }

/// `waiting_note`, unless empty, is printed after the first second in which nothing arrives.
std::string read_decoded(const std::string& path, uint64_t limit_bytes, std::string_view waiting_note) {
  constexpr int kPatienceMs = 1000;
  const std::string name = name_of_file(path);
  const os::File file = path == "-" ? os::standard_input() : os::File(path, os::File::Mode::kRead);
  std::string bytes;
  char buffer[16 * kKiB];
  while (true) {
    // Waiting here, and not in read, also serves a pipe that its other reader has made non-blocking.
    if (!file.wait_for_input(waiting_note.empty() ? -1 : kPatienceMs)) {
      print_note(std::exchange(waiting_note, {}));
      continue;
    }
    const auto [count, error] = file.read(buffer);
    if (error == std::errc::resource_unavailable_try_again) continue;
    if (error) {
      const bool is_misnamed = error == std::errc::no_such_file_or_directory || error == std::errc::is_a_directory;
      fail(is_misnamed ? ErrorKind::kUsage : ErrorKind::kFailed, "cannot_open",
           "cannot read {}: {}; check the path and its permissions", name, error.message());
    }
    if (count == 0) break;
    bytes.append(buffer, count);
    if (bytes.size() > limit_bytes) {
      fail(ErrorKind::kUsage, "text_too_long", "{} is longer than the limit of {}; split it", name,
           format_bytes(limit_bytes));
    }
  }
  std::optional<std::string> decoded = decode_saved_text(std::move(bytes));
  if (!decoded) fail(ErrorKind::kUsage, "bad_text", "{} is damaged UTF-16; save it as UTF-8", name);
  return std::move(*decoded);
}

std::string read_text(const std::string& path, std::string_view waiting_note, Nuls nuls = Nuls::kRefused) {
  std::string text = read_decoded(path, kLargestTextFile, waiting_note);
  require_text(text, name_of_file(path), nuls);
  return text;
}

/// In a text that has line feeds, a CR without one is content, as in a log of progress bars.
std::string with_line_feeds(std::string text) {
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  return text;
}

/// Whether standard input is a pipe or a file that no flag names. A terminal, /dev/null and a closed one are not.
bool stdin_may_hold_more(const Arguments& arguments) {
  using Type = std::filesystem::file_type;
  const os::FileStatus input = os::standard_input_status();
  if (input.error || input.type == Type::character || input.type == Type::directory) return false;
  const auto names_it = [&](const std::optional<std::string>& path) {
    return path == "-" || (path && os::status_of(*path).is_same_file(input));
  };
  return !names_it(arguments.file) && !names_it(arguments.chat_template_file) && !names_it(arguments.plan_file);
}

std::string read_stdin_alone(const Arguments& arguments, Nuls nuls = Nuls::kRefused) {
  if (arguments.no_stdin || os::is_terminal(os::Stream::kInput)) {
    fail(ErrorKind::kUsage, "usage", "there is no text; give one with -p TEXT or -f FILE");
  }
  if (!arguments.joins_stdin) return read_text("-", {}, nuls);
  return read_text("-", "waiting for the prompt on standard input; to do without it, give -p TEXT and --no-stdin\n");
}

}  // namespace

std::string read_saved_file(const std::string& path, uint64_t limit_bytes) {
  return read_decoded(path, limit_bytes, {});
}

std::string read_text_file(const std::string& path) { return read_text(path, {}); }

void require_text(std::string_view bytes, std::string_view name, Nuls nuls) {
  if (bytes.starts_with("%PDF-")) {
    fail(ErrorKind::kUsage, "bad_text", "{} is a PDF, not text; extract its text first, as `pdftotext FILE -` does",
         name);
  }
  if (nuls == Nuls::kRefused && bytes.find('\0') != std::string_view::npos) {
    fail(ErrorKind::kUsage, "bad_text",
         "{} holds NUL bytes, so it is a binary file, UTF-32, or UTF-16 without a byte-order mark; give plain text in "
         "UTF-8",
         name);
  }
  require_utf8(bytes, name);
}

TemplateSources read_template_file(const std::string& path) {
  return parse_template_file(read_text_file(path), name_of_file(path));
}

bool has_input(const Arguments& arguments) {
  const bool has_text = arguments.prompt || arguments.file;
  if (has_text && arguments.tokens) {
    fail(ErrorKind::kUsage, "usage", "--tokens and a text are each the whole input; give only one");
  }
  return has_text || arguments.tokens;
}

bool wants_chat(const Arguments& arguments) {
  return arguments.chat || (!has_input(arguments) && !arguments.no_stdin && os::is_terminal(os::Stream::kInput));
}

std::string read_input_text(const Arguments& arguments) {
  if (!has_input(arguments)) return with_line_feeds(read_stdin_alone(arguments));
  std::string text = arguments.prompt.value_or("");
  const auto join = [&text](std::string part) {
    part = with_line_feeds(std::move(part));
    if (text.empty()) {
      text = std::move(part);
    } else if (!part.empty()) {
      while (!text.ends_with("\n\n")) text += '\n';
      text += part;
    }
  };
  if (arguments.file) {
    std::string content = read_text_file(*arguments.file);
    if (content.empty()) {
      fail(ErrorKind::kUsage, "empty_prompt", "{} is empty; put the text in it, or drop -f",
           name_of_file(*arguments.file));
    }
    join(std::move(content));
  }
  if (arguments.joins_stdin && !arguments.no_stdin && stdin_may_hold_more(arguments)) {
    join(read_text("-", "waiting for standard input, to add it to the prompt; --no-stdin leaves it unread\n"));
  }
  return text;
}

std::string read_exact_text(const Arguments& arguments, Nuls nuls) {
  if (!has_input(arguments)) return read_stdin_alone(arguments, nuls);
  if (arguments.prompt && arguments.file) {
    fail(ErrorKind::kUsage, "usage", "-p and -f are each the whole text; give only one");
  }
  return arguments.file ? read_text(*arguments.file, {}, nuls) : arguments.prompt.value_or("");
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
