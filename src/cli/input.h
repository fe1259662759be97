#pragma once

// The user's texts: from flags, files and standard input.

#include <string>
#include <vector>

#include "base/token.h"
#include "chat/template_sources.h"
#include "cli/arguments.h"

namespace plimsoll {

constexpr uint64_t kLargestTextFile = uint64_t{16} << 20;

/// NUL is a valid character, but in what a person gives a model it marks a binary file or another encoding.
enum class Nuls { kRefused, kKept };

/// A file, a pipe, or standard input for "-". A byte-order mark is dropped, and UTF-16 with one becomes UTF-8; other
/// bytes stay as they are. Throws kUsage past the limit.
std::string read_saved_file(const std::string& path, uint64_t limit_bytes);
/// The same, and throws kUsage unless that is UTF-8 text.
std::string read_text_file(const std::string& path);
/// Throws kUsage, saying what `name` is instead, unless `bytes` are UTF-8 text.
void require_text(std::string_view bytes, std::string_view name, Nuls nuls = Nuls::kRefused);

/// The file of --chat-template: Jinja, or JSON that holds it. `usual` is always set.
TemplateSources read_template_file(const std::string& path);

/// Whether -p, -f or --tokens was given. Throws kUsage for --tokens beside another.
bool has_input(const Arguments& arguments);

/// Whether `run` chats: on --chat, or in a terminal with no other input.
bool wants_chat(const Arguments& arguments);

/// A prompt: the texts of -p, -f and standard input, with a blank line between them. Standard input is read if there
/// is no other text, or if the command `joins_stdin`. Windows' line ends become line feeds.
std::string read_input_text(const Arguments& arguments);
/// A text to measure, with its own line ends: that of -p or -f, or else of standard input.
std::string read_exact_text(const Arguments& arguments, Nuls nuls = Nuls::kRefused);

/// "1,2,3", "1 2 3" or "[1, 2, 3]".
std::vector<Token> parse_tokens(std::string_view text);

}  // namespace plimsoll
