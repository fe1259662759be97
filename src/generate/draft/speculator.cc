#include "generate/draft/speculator.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "generate/prefix_cache.h"

namespace plimsoll {

Speculator::Speculator(const Program& target, std::unique_ptr<Drafter> drafter, bool is_length_fixed,
                       OnFailure on_failure)
    : config_(target.config),
      drafter_(std::move(drafter)),
      is_length_fixed_(is_length_fixed),
      on_failure_(std::move(on_failure)),
      policy_(target.is_recurrent()) {
  followed_.reserve(config_.context);
}

template <class Work>
void Speculator::use_drafter(Task& task, bool is_prefill, const Work& work) {
  if (!drafter_ || is_task_skipped_) return;
  const Stopwatch stopwatch;
  try {
    work();
  } catch (const Error& error) {
    drafter_.reset();
    on_failure_(error);
  }
  const double ms = 1000 * stopwatch.seconds();
  task.usage.draft->guess_ms += ms;
  (is_prefill ? task.usage.prefill : task.usage.decode).other.ms += ms;
}

void Speculator::follow_task(Task& task, std::span<const Token> computed) {
  // The drafter's cache is kept apart by scope as the target's is, or its speed would tell of another's prompt.
  const TaskPrompt prompt = task.prompt();
  const int known = prompt.cache_scope == scope_ ? shared_length(followed_, computed) : 0;
  // It holds one text, where the target's cache holds several. So that conversations which take turns are not read
  // again each time, it catches up only on as much as the target has had to compute meanwhile.
  const int behind = static_cast<int>(computed.size()) - known;
  const int uncomputed = std::max(0, static_cast<int>(std::ssize(prompt.tokens) - std::ssize(computed)));
  is_task_skipped_ = drafter_ && drafter_->reads_whole_text() && !is_length_fixed_ &&
                     behind > config_.chunk + uncomputed + skipped_tokens_;
  use_drafter(task, task.usage.decode.tokens == 0, [&] {
    policy_.start_answer();
    skipped_tokens_ = 0;
    scope_ = prompt.cache_scope;
    followed_.assign(computed.begin(), computed.end());
    drafter_->rewind(known);
  });
}

void Speculator::follow_pass(Task& task, std::span<const Token> text, const FollowedPass& pass) {
  if (is_task_skipped_) skipped_tokens_ = std::min(skipped_tokens_ + pass.tokens, config_.context);
  use_drafter(task, pass.is_prefill, [&] {
    followed_.resize(pass.position);
    followed_.insert(followed_.end(), text.begin() + pass.position, text.begin() + pass.position + pass.tokens);
    drafter_->follow(text, pass);
  });
}

std::span<const Token> Speculator::draft(Task& task, std::vector<Token>& text, int resent) {
  const size_t certain = text.size();
  const int longest = std::min({task.tokens_left() - 1, config_.context - static_cast<int>(certain),
                                config_.draft_tokens, config_.chunk - 1 - resent});
  draft_ = {.resent = resent};
  guesses_.clear();
  confidences_.clear();
  use_drafter(task, false, [&] { add_guesses(task, text, longest); });
  text.resize(certain);
  return std::span(guesses_).first(draft_.tokens);
}

void Speculator::add_guesses(Task& task, std::vector<Token>& text, int longest) {
  for (Stopwatch stopwatch; draft_.tokens < longest;) {
    const int backlog = draft_.tokens == 0 ? drafter_->backlog(text) : 0;
    if (!is_length_fixed_ && !policy_.wants_guess(draft_, backlog)) break;
    const std::optional<Guess> guess = drafter_->guess(text, draft_.tokens, *task.sampler());
    if (!guess) break;
    guesses_.push_back(guess->token);
    confidences_.push_back(guess->confidence);
    const double seconds = stopwatch.lap();
    policy_.record_guess(backlog, seconds);
    // Nothing follows the end of the text, so there is no need for its logits.
    const bool is_checked =
        !task.is_ended_by(guess->token) && (is_length_fixed_ || policy_.extend(draft_, guess->confidence));
    draft_.guess_seconds += seconds;
    if (!is_checked) break;
    if (is_length_fixed_) ++draft_.tokens;
    text.push_back(guess->token);
  }
}

bool Speculator::was_guessed(int row, Token sampled) {
  if (row == std::ssize(guesses_)) return false;
  // A guess that was left out is judged for free, which is how drafts resume when they would pay again.
  policy_.record_outcome(confidences_[row], guesses_[row] == sampled);
  return guesses_[row] == sampled && row < draft_.tokens;
}

void Speculator::record_pass(Task& task, int accepted, double seconds) {
  policy_.record_pass(draft_, seconds, accepted + 1);
  DraftCounts& counts = *task.usage.draft;
  counts.drafted += draft_.tokens;
  counts.accepted += accepted;
  for (int position = 0; position < accepted; ++position) ++counts.accepted_by_position[position];
}

}  // namespace plimsoll
