#include "cli/chat_input.h"

#include <algorithm>
#include <cstdio>

#include "base/fail.h"
#include "cli/console.h"
#include "cli/input.h"
#include "os/signals.h"
#include "os/terminal.h"

namespace plimsoll {
namespace {

/// Linux drops the rest of a longer line, and tells nobody.
constexpr size_t kLongestTerminalLine = 4095;

struct Typed {
  std::optional<std::string> text;
  size_t longest_line = 0;
};

/// `joins_pastes`: text that arrives together with a line break was pasted, and the message goes on until Enter.
Typed read_lines(size_t limit, bool is_terminal, bool joins_pastes) {
  std::string message;
  size_t line = 0;
  size_t longest = 0;
  int pasted = 0;
  for (int byte = 0; (byte = std::getchar()) != EOF;) {
    bool is_text = byte != '\n' || pasted > 0;
    if (pasted > 0) --pasted;
    if (!is_text && joins_pastes) {
      pasted = os::typed_bytes_of_any_line();
      is_text = pasted > 0;
    }
    line = byte == '\n' ? 0 : line + 1;
    longest = std::max(longest, line);
    if (byte == '\r') continue;
    if (is_text) {
      if (message.size() <= limit) message += static_cast<char>(byte);
    } else if (message.ends_with('\\')) {
      message.back() = '\n';
      if (is_terminal) print_note(". ");
    } else {
      return {std::move(message), longest};
    }
  }
  if (is_terminal && !os::InterruptGuard::pressed()) print_note("\n");
  return {message.empty() ? std::nullopt : std::optional(message), longest};
}

/// A longer message is refused anyway, and may have been cut inside a character.
void require_text_message(std::string& message, size_t limit, std::string_view name) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (message.starts_with("\xff\xfe") || message.starts_with("\xfe\xff")) {
    fail(ErrorKind::kUsage, "bad_text", "{} is UTF-16, and a chat reads UTF-8; convert it", name);
  }
  if (message.size() > limit) return;
  if (message.starts_with(kByteOrderMark)) message.erase(0, kByteOrderMark.size());
  require_text(message, name);
}

}  // namespace

std::optional<std::string> read_chat_message(size_t limit) {
  if (!os::is_terminal(os::Stream::kInput)) {
    std::optional<std::string> message = read_lines(limit, false, false).text;
    if (message) require_text_message(*message, limit, "a message on standard input");
    return message;
  }
  while (true) {
    const os::InterruptGuard guard;
    const bool typed_ahead = os::typed_bytes() > 0;  // Lines typed during an answer are separate messages.
    print_note("\n> ");
    Typed typed = read_lines(limit, true, !typed_ahead);
    if (os::InterruptGuard::pressed()) {
      std::clearerr(stdin);
      print_note("\n/exit or Ctrl-D leaves.\n");
    } else if (typed.longest_line >= kLongestTerminalLine) {
      print_note(
          "plimsoll: the terminal cuts a line at 4095 bytes; split it with a final \\, or use -f FILE. The message was "
          "not sent.\n");
    } else {
      try {
        if (typed.text) require_text_message(*typed.text, limit, "the message");
        return std::move(typed.text);
      } catch (const Error& error) {
        print_note(fmt::format("plimsoll: {}. The message was not sent.\n", error.what()));
      }
    }
  }
}

}  // namespace plimsoll
