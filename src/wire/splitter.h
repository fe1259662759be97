#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "wire/call_syntax.h"

namespace plimsoll::wire {

/// Where the prompt has left the model.
struct AnswerStart {
  enum class Kind : uint8_t {
    kPlain,     ///< Within the answer: no thought can come.
    kMayThink,  ///< A thought may open the answer.
    kThinking,  ///< Within a thought.
    kChannels,  ///< Before the header of one of gpt-oss's messages.
  };

  Kind kind = Kind::kPlain;
  const ThoughtMarkers* thought = nullptr;  ///< The model's own, if they are known.
};

/// Parts a model's text into reasoning, answer and calls as it comes. The result does not depend on how the text is
/// cut.
class Splitter {
 public:
  enum class Part : uint8_t { kReasoning, kAnswer };
  using Sink = std::function<void(Part, std::string_view)>;

  /// `calls` is null if no tool is on offer.
  Splitter(AnswerStart start, const CallSyntax* calls, Sink sink);

  /// Takes whole UTF-8 characters.
  void push(std::string_view text);
  /// Releases what was held back, and returns the text from the first call's opener on, for parse_calls.
  std::string finish();

  bool is_reasoning() const { return state_ == State::kThought; }
  bool is_calling() const { return state_ == State::kCalls; }
  /// Whether the latest text may still turn out to be the answer.
  bool is_answering() const { return state_ == State::kAnswer || state_ == State::kStart; }
  /// What the model would write to stop reasoning.
  std::string end_of_thought() const;

 private:
  enum class State : uint8_t { kStart, kHeader, kThought, kAnswer, kCalls };

  // Each returns whether the state has changed.
  bool read_start();
  bool read_header();
  bool read_body();
  void enter(State state, size_t consumed);
  void release(size_t bytes);

  AnswerStart start_;
  const CallSyntax* calls_;
  Sink sink_;
  State state_;
  std::string pending_;
  bool drops_space_ = false;
};

}  // namespace plimsoll::wire
