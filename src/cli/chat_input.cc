#include "cli/chat_input.h"

#include <unistd.h>

#include <cstdio>

#include "cli/console.h"

namespace plimsoll {
namespace {

std::atomic<bool> interrupt_pressed = false;

}  // namespace

InterruptGuard::InterruptGuard() {
  interrupt_pressed = false;
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { interrupt_pressed = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  ::sigaction(SIGINT, &action, &previous_);
}

InterruptGuard::~InterruptGuard() { ::sigaction(SIGINT, &previous_, nullptr); }

const std::atomic<bool>& InterruptGuard::pressed() { return interrupt_pressed; }

std::optional<std::string> read_chat_message(size_t limit) {
  const bool is_terminal = ::isatty(STDIN_FILENO) != 0;
  if (is_terminal) print_note("\n> ");
  std::string message;
  for (int byte = 0; (byte = std::getchar()) != EOF;) {
    if (byte == '\r') continue;
    if (byte != '\n') {
      if (message.size() <= limit) message += static_cast<char>(byte);
    } else if (message.ends_with('\\')) {
      message.back() = '\n';
      if (is_terminal) print_note(". ");
    } else {
      return message;
    }
  }
  if (is_terminal) print_note("\n");
  return message.empty() ? std::nullopt : std::optional(message);
}

}  // namespace plimsoll
