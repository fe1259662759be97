#include "chat/output/harmony_header.h"

#include <algorithm>

namespace plimsoll::chat {
namespace {

constexpr size_t kLongestHeader = 512;

bool take_any(Cursor& cursor, std::initializer_list<std::string_view> texts) {
  Cursor ahead = cursor;
  ahead.skip_space();
  const auto* found = std::ranges::find_if(texts, [&](std::string_view text) { return ahead.starts_with(text); });
  if (found == texts.end()) return false;
  ahead.skip(found->size());
  cursor = ahead;
  return true;
}

/// A word that we do not know, such as a content type, is part of the header if a marker follows it.
bool take_other_word(Cursor& cursor) {
  Cursor ahead = cursor;
  if (ahead.take_name().empty() || !(ahead.sees(kBodyStart) || ahead.sees("<|c") || ahead.sees("to="))) return false;
  if (ahead.sees("<|call|>")) return false;
  cursor = ahead;
  return true;
}

/// A stutter is one recipient too many, so the better of two stands: a tool on offer, or else any function.
void add_recipient(std::string_view name, const ToolTypes& tools, HarmonyHeader& header) {
  constexpr std::string_view kFunctions = "functions.";
  if (!tools.has_tool(name) && name.starts_with(kFunctions)) {
    name.remove_prefix(kFunctions.size());
  } else if (!tools.has_tool(name) && (name == "assistant" || name == "user" || name == "all" || name == "functions")) {
    return;
  }
  if (tools.has_tool(header.tool)) {
    header.is_ambiguous |= tools.has_tool(name) && name != header.tool;
  } else {
    header.tool = name;
  }
}

}  // namespace

std::optional<HarmonyHeader> take_harmony_header(Cursor& cursor, const ToolTypes& tools) {
  HarmonyHeader header;
  Cursor ahead = cursor;
  bool is_marked = false;
  bool has_channel = false;
  while (!ahead.take(kBodyStart)) {
    if (ahead.position() - cursor.position() > kLongestHeader) return std::nullopt;
    if (take_any(ahead, {"<|start|>", "<|channel|>", "<|constrain|>"})) {
      is_marked = true;
    } else if (take_any(ahead, {"to="})) {
      add_recipient(ahead.take_name(), tools, header);
      is_marked = true;
    } else if (take_any(ahead, {"analysis"})) {
      header.is_analysis = has_channel = true;
      header.is_final = false;
    } else if (take_any(ahead, {"commentary"})) {
      header.is_analysis = header.is_final = false;
      has_channel = true;
    } else if (take_any(ahead, {"final"})) {
      header.is_final = has_channel = true;
      header.is_analysis = false;
    } else if (!take_any(ahead, {"assistant"}) && !(!header.tool.empty() && take_any(ahead, {"json"})) &&
               !(is_marked && take_other_word(ahead))) {
      // The model has skipped the last marker, or its turn has ended.
      if (!is_marked || !(has_channel || !header.tool.empty() || ahead.at_end())) return std::nullopt;
      break;
    }
  }
  while (!header.tool.empty() && ahead.take(kBodyStart)) {
  }
  cursor = ahead;
  return header;
}

bool take_harmony_end(Cursor& cursor) { return take_any(cursor, {kMessageEnd, "<|call|>", "<|return|>"}); }

}  // namespace plimsoll::chat
