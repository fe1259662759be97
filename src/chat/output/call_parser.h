#pragma once

// Reads one call of a tool, as its CallSyntax describes it and as models damage it.

#include <string>
#include <string_view>

#include "chat/call_syntax.h"
#include "chat/output/cursor.h"
#include "chat/output/tool_types.h"

namespace plimsoll::chat {

struct CallReading {
  enum class Status : uint8_t {
    kWaiting,  ///< For more of the text.
    kText,     ///< No call starts here.
    kBroken,   ///< One does, and it has no reading or several.
    kWhole,
  };

  Status status = Status::kText;
  std::string name;       ///< While waiting, it is set once this is surely a call of a known tool.
  std::string arguments;  ///< A JSON object. While waiting, a start of it that will not change.
  size_t end = 0;         ///< Of a whole call; or of the text that has been found to hold none.
  bool leaves_list_open = false;
  bool was_repaired = false;
};

/// `continues_list` is whether the call before this one left its list open.
CallReading read_call(Cursor cursor, const CallSyntax& syntax, const ToolTypes& tools, bool continues_list = false);
/// For a call whose name was in a header, which the cursor has passed.
CallReading read_call_body(Cursor cursor, std::string_view name, const CallSyntax& syntax, const ToolTypes& tools);
/// False if `read_call` would surely find none, which is much quicker to tell. The text must not be empty.
bool may_start_call(std::string_view text, char previous, const CallSyntax& syntax, const ToolTypes& tools);

}  // namespace plimsoll::chat
