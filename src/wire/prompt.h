#pragma once

// Renders a request's messages and tools through the chat template.

#include "base/prompt_text.h"
#include "wire/request.h"
#include "wire/splitter.h"
#include "wire/template_traits.h"

namespace plimsoll::wire {

struct Prompt {
  PromptText rendered;
  size_t stable_bytes = 0;  ///< How much of it the next turn's will start with too.
  AnswerStart start;
};

/// Takes the request's messages. Throws kUsage if the template refuses them, and kDoesNotFit if they are too long.
Prompt render_prompt(Request& request, const ChatTemplate& chat, const TemplateTraits& traits, int context);

/// Throws kDoesNotFit for a text that is too long to be worth tokenizing.
void check_prompt_bytes(uint64_t bytes, int context);

}  // namespace plimsoll::wire
