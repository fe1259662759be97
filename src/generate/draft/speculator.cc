#include "generate/draft/speculator.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "generate/prefix_cache.h"

namespace plimsoll {
namespace {

void add_drafter_time(Task& task, bool is_prefill, const Stopwatch& stopwatch) {
  const double ms = 1000 * stopwatch.seconds();
  task.usage.draft->guess_ms += ms;
  (is_prefill ? task.usage.prefill : task.usage.decode).other.ms += ms;
}

}  // namespace

Speculator::Speculator(const Program& target, std::unique_ptr<Drafter> drafter, bool is_length_fixed)
    : config_(target.config),
      drafter_(std::move(drafter)),
      is_length_fixed_(is_length_fixed),
      policy_(target.is_recurrent()) {
  followed_.reserve(config_.context);
}

void Speculator::follow_task(Task& task, std::span<const Token> computed) {
  const Stopwatch stopwatch;
  policy_.start_answer();
  // The drafter's cache is kept apart by scope as the target's is, or its speed would tell of another's prompt.
  const std::string_view scope = task.prompt().cache_scope;
  drafter_->rewind(scope == scope_ ? shared_length(followed_, computed) : 0);
  scope_ = scope;
  followed_.assign(computed.begin(), computed.end());
  add_drafter_time(task, task.usage.decode.tokens == 0, stopwatch);
}

void Speculator::follow_pass(Task& task, std::span<const Token> text, const FollowedPass& pass) {
  const Stopwatch stopwatch;
  followed_.resize(pass.position);
  followed_.insert(followed_.end(), text.begin() + pass.position, text.begin() + pass.position + pass.tokens);
  drafter_->follow(text, pass);
  add_drafter_time(task, pass.is_prefill, stopwatch);
}

std::span<const Token> Speculator::draft(Task& task, std::vector<Token>& text, int resent) {
  const Stopwatch whole;
  const size_t certain = text.size();
  const int longest = std::min({task.tokens_left() - 1, config_.context - static_cast<int>(certain),
                                config_.draft_tokens, config_.chunk - 1 - resent});
  draft_ = {.resent = resent};
  guesses_.clear();
  confidences_.clear();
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
  text.resize(certain);
  add_drafter_time(task, false, whole);
  return std::span(guesses_).first(draft_.tokens);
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
