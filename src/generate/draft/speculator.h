#pragma once

#include <memory>
#include <string>
#include <vector>

#include "generate/draft/draft_policy.h"
#include "generate/draft/drafter.h"
#include "generate/task.h"

namespace plimsoll {

/// Drafts for one task at a time. Each token is sampled from the target's logits just as it is without drafts, and a
/// guess stands only if it equals that sample, so the answer is the same for the same seed. Its time goes into the
/// task's profile as `other`.
class Speculator {
 public:
  /// With `is_length_fixed` every draft is as long as the plan allows, whether or not that pays.
  Speculator(const Program& target, std::unique_ptr<Drafter> drafter, bool is_length_fixed);

  /// From now on it is this task that is meant, of whose text the target holds `computed`.
  void follow_task(Task& task, std::span<const Token> computed);
  /// After each pass that the task was in.
  void follow_pass(Task& task, std::span<const Token> text, const FollowedPass& pass);

  /// Guesses of what follows `text`, which is left as it was. The pass will compute `resent` tokens of that again,
  /// besides its last.
  std::span<const Token> draft(Task& task, std::vector<Token>& text, int resent);
  /// Judges the guess for the token that was sampled from `row`. True if it was right, and in the draft.
  bool was_guessed(int row, Token sampled);
  /// The draft's pass took `seconds`.
  void record_pass(Task& task, int accepted, double seconds);

 private:
  const RunConfig& config_;
  std::unique_ptr<Drafter> drafter_;
  bool is_length_fixed_;
  DraftPolicy policy_;
  std::string scope_;
  std::vector<Token> followed_;  ///< What the drafter has been told of.
  DraftPolicy::Draft draft_;
  std::vector<Token> guesses_;  ///< The draft, and after it the guess that was left out of it, if there was one.
  std::vector<float> confidences_;
};

}  // namespace plimsoll
