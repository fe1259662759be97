#pragma once

#include <span>
#include <string_view>

#include "base/token.h"
#include "plimsoll/error.h"
#include "plimsoll/generate_profile.h"
#include "text/sampler.h"

namespace plimsoll::serve {

/// One generation, as the scheduler sees it: tokens in and tokens out. Only the scheduler's thread calls it.
class Task {
 public:
  virtual ~Task() = default;

  /// Not empty, within the vocabulary, and no longer than the context.
  virtual std::span<const Token> prompt() const = 0;
  /// How much of the prompt the next turn will start with too; 0 if that is not known.
  virtual int stable_tokens() const = 0;
  /// Nothing that is computed for it is of any use to a task with another scope, so nothing tells of its prompt.
  virtual std::string_view cache_scope() const = 0;
  virtual const SamplingOptions& sampling() const = 0;

  /// Whether nobody waits for it any more.
  virtual bool is_abandoned() const = 0;
  /// Passes on output that had to be held. While it returns false the task is left out of the batches.
  virtual bool catch_up() = 0;

  /// It has been given a sequence, which already holds that much of its prompt.
  virtual void start(int cached_tokens) = 0;
  virtual void constrain(std::span<float> logits) = 0;
  /// Returns whether it wants another token.
  virtual bool accept(Token token, std::span<const float> logits) = 0;
  /// The profile counts the task's own tokens, and all the time and work of the passes that it was in.
  virtual void finish(const GenerateProfile& profile) = 0;
  virtual void abort(int status, const Error& error) = 0;
};

}  // namespace plimsoll::serve
