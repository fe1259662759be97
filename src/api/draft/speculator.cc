#include "api/draft/speculator.h"

#include <algorithm>

#include "base/stopwatch.h"

namespace plimsoll {

Speculator::Speculator(Engine& target, std::unique_ptr<Drafter> drafter, bool is_length_fixed)
    : target_(target),
      drafter_(std::move(drafter)),
      is_length_fixed_(is_length_fixed),
      policy_(target.program().layout.recurrent_bytes > 0) {
  guesses_.reserve(target.program().config.draft_tokens);
}

void Speculator::charge(double seconds, PhaseProfile& profile) {
  counts_.guess_ms += 1000 * seconds;
  profile.other.ms += 1000 * seconds;
}

void Speculator::start_answer(int length, PhaseProfile& profile) {
  const Stopwatch stopwatch;
  counts_ = {};
  policy_.start_answer();
  drafter_->rewind(length);
  charge(stopwatch.seconds(), profile);
}

void Speculator::follow_prompt(std::span<const Token> text, int rows, bool is_stable, PhaseProfile& profile) {
  const Stopwatch stopwatch;
  drafter_->follow(text, static_cast<int>(text.size()) - rows, rows);
  drafter_->read_prompt(text, is_stable);
  charge(stopwatch.seconds(), profile);
}

DraftPolicy::Draft Speculator::add_draft(std::vector<Token>& text, int most, std::span<const Token> stop_tokens,
                                         Sampler& sampler) {
  const RunConfig& config = target_.program().config;
  DraftPolicy::Draft draft{.resent = static_cast<int>(text.size()) - 1 - target_.state().length(0)};
  const int longest = std::min({most - 1, config.draft_tokens, config.chunk - 1 - draft.resent});
  guesses_.clear();
  Stopwatch stopwatch;
  while (draft.tokens < longest) {
    const int backlog = draft.tokens == 0 ? drafter_->backlog(text) : 0;
    if (!is_length_fixed_ && !policy_.wants_guess(draft, backlog)) break;
    const std::optional<Guess> guess = drafter_->guess(text, draft.tokens, sampler);
    if (!guess) break;
    guesses_.push_back(*guess);
    const double seconds = stopwatch.lap();
    policy_.record_guess(backlog, seconds);
    // Nothing follows the end of the text, so there is no need for its logits.
    const bool is_checked = !std::ranges::binary_search(stop_tokens, guess->token) &&
                            (is_length_fixed_ || policy_.extend(draft, guess->confidence));
    draft.guess_seconds += seconds;
    if (!is_checked) break;
    if (is_length_fixed_) ++draft.tokens;
    text.push_back(guess->token);
  }
  return draft;
}

/// Returns how many of the draft's tokens they agree with.
int Speculator::add_samples(std::vector<Token>& text, int drafted, Sampler& sampler) {
  for (int row = 0;; ++row) {
    text.push_back(sampler.sample(target_.logits(row), text));
    if (row == std::ssize(guesses_)) return row;
    // A guess that was left out is judged for free, which is how drafts resume when they would pay again.
    const bool is_right = guesses_[row].token == text.back();
    policy_.record_outcome(guesses_[row].confidence, is_right);
    if (!is_right || row == drafted) return row;
    ++counts_.accepted_by_position[row];
  }
}

void Speculator::advance(std::vector<Token>& text, int most, std::span<const Token> stop_tokens, Sampler& sampler,
                         PhaseProfile& profile) {
  Stopwatch stopwatch;
  StateStore& state = target_.state();
  const auto certain = static_cast<int>(text.size());
  const int position = state.length(0);
  const DraftPolicy::Draft draft = add_draft(text, most, stop_tokens, sampler);
  charge(stopwatch.lap(), profile);

  if (draft.tokens > 0) state.mark(0, certain);
  target_.append(0, std::span(text).subspan(position), draft.tokens + 1, profile);
  text.resize(certain);
  const double pass_seconds = stopwatch.lap();

  const int accepted = add_samples(text, draft.tokens, sampler);
  target_.check_cache(0, certain + accepted);
  // Recurrent state goes back to the mark, and the next pass starts with the tokens that were accepted.
  state.rewind(0, certain + accepted);
  const double sampling_seconds = stopwatch.lap();
  profile.other.ms += 1000 * sampling_seconds;

  drafter_->follow(text, position, certain + accepted - position);
  policy_.record_pass(draft, pass_seconds + sampling_seconds, accepted + 1);
  ++counts_.passes;
  counts_.drafted += draft.tokens;
  counts_.accepted += accepted;
  charge(stopwatch.lap(), profile);
}

}  // namespace plimsoll
