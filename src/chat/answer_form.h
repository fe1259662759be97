#pragma once

// How a model marks its reasoning, so that an answer can go back into the chat in the form that its template expects.

#include <cstdint>
#include <string>
#include <string_view>

namespace plimsoll {

enum class AnswerForm : uint8_t {
  kPlain,          ///< Any reasoning is between markers that the model writes itself.
  kWithinThought,  ///< The prompt has already opened <think>.
  kChannels,       ///< gpt-oss's harmony: several messages, of which one is for the user.
};

/// The form of the answer to a rendered prompt.
AnswerForm answer_form(std::string_view prompt);

/// The content of the assistant's message. A thought gets both its markers, even if the answer was cut short, and the
/// template decides whether it stays. Of channels only the final one is kept, since their template refuses the others.
std::string message_content(std::string answer, AnswerForm form);

/// Empties the thought that an assistant's message starts with, and leaves its markers.
void erase_reasoning(std::string& content);

}  // namespace plimsoll
