#pragma once

// Reads the user's messages in a terminal chat.

#include <optional>
#include <string>

namespace plimsoll {

/// The user's next message: a line, or several that end in a backslash. Nothing at the end of the input. Of a message
/// longer than `limit` bytes it keeps one byte more, which is enough to refuse it. In a terminal, Ctrl-C drops what
/// was typed and asks again, as bytes that are not text do; from a pipe those throw kUsage.
std::optional<std::string> read_chat_message(size_t limit);

}  // namespace plimsoll
