#pragma once

#include <string>
#include <vector>

#include "base/token.h"
#include "cli/arguments.h"

namespace plimsoll {

/// A file, a pipe, or standard input for "-", as UTF-8. A byte-order mark is dropped, and UTF-16 with one is
/// converted. Throws kUsage past the limit.
std::string read_text_file(const std::string& path, uint64_t limit_bytes = uint64_t{16} << 20);

/// Whether -p, -f or --tokens was given. Throws kUsage if several were.
bool has_input(const Arguments& arguments);

/// Whether `run` chats: on --chat, or in a terminal with no other input.
bool wants_chat(const Arguments& arguments);

/// The text of -p or -f, or else of standard input if that is not a terminal.
std::string read_input_text(const Arguments& arguments);

/// "1,2,3", "1 2 3" or "[1, 2, 3]".
std::vector<Token> parse_tokens(std::string_view text);

}  // namespace plimsoll
