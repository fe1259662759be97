#pragma once

// Puts a request's tools into the form that chat templates take. Sampling is held to the request's own schemas, never
// to these.

#include "base/json.h"
#include "chat/chat_template.h"
#include "chat/request.h"

namespace plimsoll::chat {

/// An ordered object copies its members when it grows, so it gets its room first.
Json object_for(size_t members);

Json tool_json(const Tool& tool);

/// Templates fail on schemas that their authors did not foresee. Each of `tools` that `chat` cannot render has its
/// schema moved into its descriptions, where the model still reads it. Returns whether any has changed.
bool simplify_refused_tools(Json& tools, const ChatTemplate& chat, uint64_t max_bytes);

}  // namespace plimsoll::chat
