#pragma once

// Renders a request's messages and tools through the chat template.

#include "base/prompt_text.h"
#include "chat/limits.h"
#include "chat/output/splitter.h"
#include "chat/request.h"
#include "chat/template_traits.h"

namespace plimsoll::chat {

struct Prompt {
  PromptText rendered;
  size_t stable_bytes = 0;  ///< How much of it the next turn's will start with too.
  AnswerStart start;
};

/// Takes the request's messages. Throws as the template does, and kDoesNotFit if they are too long.
Prompt render_prompt(Request& request, const ChatTemplate& chat, const TemplateTraits& traits,
                     const PromptLimits& limits);

/// Throws kDoesNotFit for a text that is too long to be worth tokenizing.
void check_prompt_bytes(uint64_t bytes, const PromptLimits& limits);

}  // namespace plimsoll::chat
