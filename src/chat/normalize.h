#pragma once

// Puts a conversation into the form that a template accepts.

#include <vector>

#include "chat/request.h"
#include "chat/template_traits.h"

namespace plimsoll::chat {

/// `instructions` are added to the system message. The arguments of calls stay JSON text. If the template cannot write
/// calls, they are still in `calls`, and the caller writes them into the content.
std::vector<Message> normalize(std::vector<Message> messages, const TemplateTraits& traits,
                               std::string_view instructions);

}  // namespace plimsoll::chat
