#pragma once

// Reads the header of a harmony message. Its parts come in several orders, and the model repeats or skips some.

#include <optional>
#include <string_view>

#include "chat/output/cursor.h"
#include "chat/output/tool_types.h"

namespace plimsoll::chat {

struct HarmonyHeader {
  bool is_analysis = false;
  bool is_final = false;
  std::string_view tool;      ///< Empty if the message is not a call.
  bool is_ambiguous = false;  ///< It names two tools.
};

/// Moves the cursor to the message's body. Nothing, with the cursor unmoved, if no header starts here.
std::optional<HarmonyHeader> take_harmony_header(Cursor& cursor, const ToolTypes& tools);
/// Passes over a marker that ends a message.
bool take_harmony_end(Cursor& cursor);

}  // namespace plimsoll::chat
