#include "api/session.h"

#include <algorithm>

#include "base/fail.h"
#include "base/stopwatch.h"
#include "model/tied_head.h"
#include "text/text_stream.h"

namespace plimsoll {
namespace {

bool is_interrupted(const GenerateOptions& options) { return options.interrupt != nullptr && *options.interrupt; }

/// Turns the tokens of one answer into its text.
class Answer {
 public:
  Answer(const Tokenizer* tokenizer, std::span<const Token> prompt, const GenerateOptions& options, int most_tokens,
         std::string& text)
      : tokenizer_(tokenizer),
        options_(options),
        stream_(options.stop_strings, tokenizer == nullptr ? 0 : tokenizer->longest_piece_bytes()),
        text_(text) {
    if (tokenizer == nullptr) return;
    text_.reserve(tokenizer->longest_piece_bytes() * most_tokens);
    strips_space_ = tokenizer->strips_leading_space() && tokenizer->is_special(prompt.back());
  }

  void add(Token token) {
    if (tokenizer_ == nullptr) return;
    std::string_view piece = tokenizer_->piece(token);
    if (std::exchange(strips_space_, false) && piece.starts_with(' ')) piece.remove_prefix(1);
    emit(stream_.push(piece));
  }
  void finish() { emit(stream_.finish()); }
  bool met_stop_string() const { return stream_.stopped(); }

 private:
  void emit(std::string_view text) {
    text_ += text;
    if (options_.on_text && !text.empty()) options_.on_text(text);
  }

  const Tokenizer* tokenizer_;
  const GenerateOptions& options_;
  TextStream stream_;
  std::string& text_;
  bool strips_space_ = false;  ///< SentencePiece starts a text with a space that is not part of it.
};

}  // namespace

SamplingOptions default_sampling(const GenerationDefaults& defaults) {
  return {.temperature = defaults.temperature.value_or(0.7F),
          .top_k = defaults.top_k.value_or(40),
          .top_p = defaults.top_p.value_or(0.95F),
          .min_p = defaults.min_p.value_or(0),
          .repeat_penalty = defaults.repeat_penalty.value_or(1),
          .repeat_window = defaults.repeat_window.value_or(0)};
}

Session::Session(Model& model, const PlannedRun& run, const OnLoadProgress& on_progress) : model_(model) {
  if (!run.plan.fits) fail(ErrorKind::kDoesNotFit, "does_not_fit", "{}", run.plan.explanation.back().detail);
  const Checkpoint& checkpoint = model.fetch_weights();
  check_tied_head(*model.spec(), checkpoint);
  const Stopwatch stopwatch;
  engine_.emplace(run.plan.program, checkpoint, *run.kernels, on_progress);
  load_ms_ = 1000 * stopwatch.seconds();
  history_.reserve(run.plan.program.choices.context);
}

int Session::rewind_to_shared_prefix(std::span<const Token> prompt) {
  // The last token is computed even if it is cached, for its logits.
  const auto shared = std::ranges::mismatch(history_, prompt.first(prompt.size() - 1)).in1 - history_.begin();
  const int kept = engine_->state().rewind(0, static_cast<int>(shared));
  history_.resize(kept);
  return kept;
}

bool Session::prefill(std::span<const Token> prompt, const GenerateOptions& options, PhaseProfile& profile) {
  const size_t chunk = engine_->program().choices.chunk;
  while (history_.size() < prompt.size()) {
    if (is_interrupted(options)) return false;
    const std::span<const Token> rest = prompt.subspan(history_.size());
    const size_t stable = engine_->program().layout.snapshots.bytes == 0 ? 0 : options.stable_tokens;
    const size_t until_stop = history_.size() < stable ? stable - history_.size() : rest.size();
    const std::span<const Token> tokens = rest.first(std::min({chunk, until_stop, rest.size()}));
    engine_->append(0, tokens, tokens.size() == rest.size() ? 1 : 0, profile);
    history_.insert(history_.end(), tokens.begin(), tokens.end());
    if (history_.size() == stable) engine_->state().save_snapshot(0);
  }
  return true;
}

Generation Session::generate(std::span<const Token> prompt, const GenerateOptions& options) {
  const int context = engine_->program().choices.context;
  if (prompt.empty()) fail(ErrorKind::kUsage, "empty_prompt", "the prompt has no tokens; give some text");
  if (std::ssize(prompt) > context) {
    fail(ErrorKind::kDoesNotFit, "context_length_exceeded",
         "{} tokens do not fit the context of {}; shorten them or raise --ctx", prompt.size(), context);
  }
  if (!options.stop_strings.empty()) model_.tokenizer();  // Stop strings need one, and this says why there is none.

  // The last token is only sampled, so it needs no place in the cache.
  const int room = context - static_cast<int>(prompt.size()) + 1;
  const int most_tokens = std::min(room, options.max_tokens.value_or(room));
  Generation result{.stop_reason = most_tokens == options.max_tokens ? StopReason::kLength : StopReason::kContextFull};
  result.tokens.reserve(most_tokens);
  Sampler sampler(model_.spec()->vocabulary, options.sampling);
  Answer answer(model_.find_tokenizer(), prompt, options, most_tokens, result.text);
  PhaseProfile prefill_profile;
  PhaseProfile decode_profile;

  result.reused_tokens = rewind_to_shared_prefix(prompt);
  bool interrupted = !prefill(prompt, options, prefill_profile);
  while (!interrupted && std::ssize(result.tokens) < most_tokens) {
    PhaseProfile& profile = result.tokens.empty() ? prefill_profile : decode_profile;
    if (!result.tokens.empty()) {
      engine_->append(0, {&result.tokens.back(), 1}, 1, profile);
      history_.push_back(result.tokens.back());
    }
    const Stopwatch stopwatch;
    const Token token = sampler.sample(engine_->logits(0), history_);
    profile.other.ms += 1000 * stopwatch.seconds();
    result.tokens.push_back(token);

    if (!std::ranges::binary_search(model_.defaults().stop_tokens, token)) {
      answer.add(token);
    } else if (!options.ignore_eos) {
      result.stop_reason = StopReason::kEndOfText;
      break;
    }
    if (answer.met_stop_string()) break;
    interrupted = is_interrupted(options);
  }
  answer.finish();
  if (interrupted) result.stop_reason = StopReason::kInterrupted;
  if (answer.met_stop_string()) result.stop_reason = StopReason::kStopString;
  result.profile = GenerateProfile::from_phases(prefill_profile, decode_profile);
  return result;
}

}  // namespace plimsoll
