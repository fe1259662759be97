#include "os/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

namespace plimsoll::os {
namespace {

/// A standard stream as a File, which stays open.
struct StreamFile : File {
  explicit StreamFile(Stream stream) : File(static_cast<Handle>(stream)) {}
  ~StreamFile() { release(); }
};

}  // namespace

bool is_terminal(Stream stream) { return ::isatty(StreamFile(stream).handle()) != 0; }

std::error_code write_to(Stream stream, std::string_view text) { return StreamFile(stream).write(text); }

size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

File standard_input() { return File(::dup(STDIN_FILENO)); }

FileStatus standard_input_status() {
  // Were it closed at the start, its number would now be that of a file of ours, and those close on exec.
  if ((::fcntl(STDIN_FILENO, F_GETFD) & FD_CLOEXEC) != 0)
    return {.error = std::make_error_code(std::errc::bad_file_descriptor)};
  return StreamFile(Stream::kInput).status();
}

int typed_bytes() {
  int count = 0;
  return ::ioctl(STDIN_FILENO, FIONREAD, &count) == 0 ? count : 0;
}

int typed_bytes_of_any_line() {
  // The terminal shows an unfinished line only outside its line mode.
  termios lines{};
  if (::tcgetattr(STDIN_FILENO, &lines) != 0) return 0;
  termios bytes = lines;
  bytes.c_lflag &= ~static_cast<tcflag_t>(ICANON);
  ::tcsetattr(STDIN_FILENO, TCSANOW, &bytes);
  const int count = typed_bytes();
  ::tcsetattr(STDIN_FILENO, TCSANOW, &lines);
  return count;
}

}  // namespace plimsoll::os
