#pragma once

// Puts a conversation into the form that a template accepts.

#include <vector>

#include "wire/request.h"
#include "wire/template_traits.h"

namespace plimsoll::wire {

/// As templates know them, in the order of Role.
inline constexpr std::string_view kRoleNames[] = {"system", "user", "assistant", "tool"};

/// `instructions` are added to the system message. The arguments of calls stay JSON text. If the template cannot write
/// calls, they are still in `calls`, and the caller writes them into the content.
std::vector<Message> normalize(std::vector<Message> messages, const TemplateTraits& traits,
                               std::string_view instructions);

}  // namespace plimsoll::wire
