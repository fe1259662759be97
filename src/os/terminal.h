#pragma once

// Gives access to the three standard streams, and to the terminal that may be behind them.

#include "os/file.h"

namespace plimsoll::os {

enum class Stream { kInput, kOutput, kErrors };

bool is_terminal(Stream stream);
/// All of it, with no buffer between. A signal handler may call it.
std::error_code write_to(Stream stream, std::string_view text);
/// Of the terminal that shows standard error; 80 if there is none.
size_t terminal_columns();

/// Closing it leaves the stream open.
File standard_input();
/// An error if the process was started without one.
FileStatus standard_input_status();
/// The bytes of finished lines that the terminal holds for standard input.
int typed_bytes();
/// With those of an unfinished line.
int typed_bytes_of_any_line();

}  // namespace plimsoll::os
