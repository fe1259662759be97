#pragma once

// Generates one answer on the calling thread, and returns it as a value.

#include <atomic>
#include <functional>

#include "chat/reply.h"
#include "generate/scheduler.h"

namespace plimsoll {

/// Any may be empty. The texts are whole UTF-8 characters, and the time spent on them is in no profile.
struct GenerationListener {
  std::function<void(std::string_view)> on_text;
  std::function<void(std::string_view)> on_reasoning;
  std::function<void()> on_first_token;
  const std::atomic<bool>* interrupt = nullptr;  ///< Ends the generation once it is set.
};

struct Generation {
  std::string text;
  std::string reasoning;  ///< These two stay in `text` if the job is verbatim.
  std::vector<chat::ToolCall> calls;
  std::vector<Token> tokens;                  ///< With the end-of-text token, if there was one.
  std::vector<chat::TokenLogprobs> logprobs;  ///< Of the tokens of `text`, if they were asked for.
  std::optional<chat::Ending> ending;         ///< Nothing if it was interrupted.
  TaskUsage usage;
};

/// Computes only what the scheduler's cache lacks. Throws kDoesNotFit for a prompt beyond the context, and the fault
/// of an answer that fails its schema.
Generation generate(Scheduler& scheduler, const chat::ChatModel& model, const chat::Job& job,
                    const GenerationListener& listener = {});

}  // namespace plimsoll
