#pragma once

#include <memory>
#include <vector>

#include "api/draft/draft_counts.h"
#include "api/draft/draft_policy.h"
#include "api/draft/drafter.h"

namespace plimsoll {

/// Decodes the engine's first sequence several tokens a pass. Each token is sampled from the target's logits just as it
/// is without drafts, and a guess stands only if it equals that sample, so the answer is the same for the same seed.
class Speculator {
 public:
  /// With `is_length_fixed` every draft is as long as the engine's plan allows, whether or not that pays.
  Speculator(Engine& target, std::unique_ptr<Drafter> drafter, bool is_length_fixed);

  /// The target has kept `length` tokens for a new prompt.
  void start_answer(int length, PhaseProfile& profile);
  /// The target's last pass was the last `rows` tokens of `text`.
  void follow_prompt(std::span<const Token> text, int rows, bool is_stable, PhaseProfile& profile);
  /// One pass, which adds from 1 to `most` tokens to `text`. The target has not seen the last token of `text`, before
  /// or after. Only the last that is added can be one of `stop_tokens`, which are sorted.
  void advance(std::vector<Token>& text, int most, std::span<const Token> stop_tokens, Sampler& sampler,
               PhaseProfile& profile);

  const DraftCounts& counts() const { return counts_; }

 private:
  DraftPolicy::Draft add_draft(std::vector<Token>& text, int most, std::span<const Token> stop_tokens,
                               Sampler& sampler);
  int add_samples(std::vector<Token>& text, int drafted, Sampler& sampler);
  void charge(double seconds, PhaseProfile& profile);

  Engine& target_;
  std::unique_ptr<Drafter> drafter_;
  bool is_length_fixed_;
  DraftPolicy policy_;
  std::vector<Guess> guesses_;  ///< The draft, and after it the guess that was left out of it, if there was one.
  DraftCounts counts_;
};

}  // namespace plimsoll
