#pragma once

// Brings in the names of `chat` that every API's reader and writer uses.

#include "chat/field.h"
#include "chat/json_text.h"
#include "chat/limits.h"
#include "chat/offered_tools.h"
#include "chat/reply.h"

namespace plimsoll::protocol {

using chat::append_event, chat::append_item, chat::json_list, chat::json_object, chat::json_string,
    chat::json_string_of_bytes, chat::Members, chat::new_id;
using chat::append_paragraph, chat::ClientTool, chat::Field, chat::Message, chat::OfferedTools, chat::ReplyOptions,
    chat::Request, chat::Role, chat::ToolCall, chat::ToolKind;
using chat::Ending, chat::Logprob, chat::TokenLogprobs;

}  // namespace plimsoll::protocol
