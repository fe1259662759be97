#pragma once

// Builds the JSON that the server writes itself. Clients depend on these fields: add to them, but never rename one.

#include <cstdint>
#include <string>
#include <string_view>

#include "generate/task.h"

namespace plimsoll::serve {

struct ModelCard {
  std::string id;
  int context = 0;
  int64_t started_at = 0;  ///< Unix time.
  bool can_chat = false;
};

/// Each has OpenAI's fields and Anthropic's together.
std::string model_document(const ModelCard& card);
std::string model_list_document(const ModelCard& card);

std::string timings_document(const TaskUsage& usage, double queue_ms, double first_token_ms);

/// The chat page.
std::string_view page_document();

}  // namespace plimsoll::serve
