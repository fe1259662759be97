#pragma once

#include <functional>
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
  using OnFailure = std::function<void(const Error&)>;

  /// With `is_length_fixed` every draft is as long as the plan allows, whether or not that pays. A drafter that fails
  /// is dropped, since no answer needs it.
  Speculator(const Program& target, std::unique_ptr<Drafter> drafter, bool is_length_fixed, OnFailure on_failure);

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
  template <class Work>
  void use_drafter(Task& task, bool is_prefill, const Work& work);
  void add_guesses(Task& task, std::vector<Token>& text, int longest);

  const RunConfig& config_;
  std::unique_ptr<Drafter> drafter_;  ///< Null once it has failed.
  bool is_length_fixed_;
  OnFailure on_failure_;
  bool is_task_skipped_ = false;
  int skipped_tokens_ = 0;  ///< That the target has computed since the drafter last followed a task.
  DraftPolicy policy_;
  std::string scope_;
  std::vector<Token> followed_;  ///< What the drafter has been told of.
  DraftPolicy::Draft draft_;
  std::vector<Token> guesses_;  ///< The draft, and after it the guess that was left out of it, if there was one.
  std::vector<float> confidences_;
};

}  // namespace plimsoll
