#pragma once

#include <optional>
#include <span>

#include "engine/engine.h"
#include "text/sampler.h"

namespace plimsoll {

/// Guesses how one sequence goes on. A `text` is always the whole of that sequence so far. A wrong guess costs only
/// time, since every token of the answer is still sampled from the target.
class Drafter {
 public:
  virtual ~Drafter() = default;

  /// Forgets all but the first `length` tokens.
  virtual void rewind(int /*length*/) {}
  /// The target's last pass started at `position`, and its first `rows` rows were of `text`.
  virtual void follow(std::span<const Token> /*text*/, int /*position*/, int /*rows*/) {}
  /// Reads a prompt so far. With `is_stable`, a later rewind is likely to stop here.
  virtual void read_prompt(std::span<const Token> /*text*/, bool /*is_stable*/) {}
  /// How many tokens the next guess would have to read first.
  virtual int backlog(std::span<const Token> /*text*/) const { return 0; }

  /// The token after `text`, which ends with the `ahead` guesses that were made just before this one.
  virtual std::optional<Guess> guess(std::span<const Token> text, int ahead, Sampler& sampler) = 0;
};

}  // namespace plimsoll
