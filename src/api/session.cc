#include "api/session.h"

#include <algorithm>

#include "api/answer.h"
#include "api/draft/draft_source.h"
#include "base/fail.h"
#include "base/stopwatch.h"
#include "model/tied_head.h"

namespace plimsoll {
namespace {

bool is_interrupted(const GenerateOptions& options) { return options.interrupt != nullptr && *options.interrupt; }

}  // namespace

SamplingOptions default_sampling(const GenerationDefaults& defaults) {
  return {.temperature = defaults.temperature.value_or(0.7F),
          .top_k = defaults.top_k.value_or(40),
          .top_p = defaults.top_p.value_or(0.95F),
          .min_p = defaults.min_p.value_or(0),
          .repeat_penalty = defaults.repeat_penalty.value_or(1),
          .repeat_window = defaults.repeat_window.value_or(0),
          .presence_penalty = defaults.presence_penalty.value_or(0),
          .frequency_penalty = defaults.frequency_penalty.value_or(0),
          .bans = defaults.bans};
}

Session::Session(Model& model, const PlannedRun& run, const OnLoadProgress& on_progress)
    : model_(model), stop_bytes_(run.stop_bytes) {
  if (!run.plan.fits) fail(ErrorKind::kDoesNotFit, "does_not_fit", "{}", run.plan.explanation.back().detail);
  const Checkpoint& checkpoint = model.fetch_weights();
  const Checkpoint& drafts_from = run.draft_files ? run.draft_files->fetch_weights() : checkpoint;
  check_tied_head(*model.spec(), checkpoint);
  const Stopwatch stopwatch;
  const auto load = [&] {
    cached_ = cached_weights(run.plan.program, checkpoint, run.weights, run.weight_cache);
    const Checkpoint& files = cached_ ? cached_->checkpoint : checkpoint;
    cache_files_if_room(files, run.plan.budget_bytes - run.plan.memory.peak_bytes);
    engine_.emplace(cached_ ? std::move(cached_->program) : Program(run.plan.program), files, *run.kernels,
                    on_progress);
  };
  try {
    load();
  } catch (const Error& error) {
    if (error.code() != "damaged_cache") throw;
    load();  // The cache has been removed, so the weights are quantized anew.
  }
  if (run.plan.draft.is_on()) speculator_ = make_speculator(run.plan.draft, *engine_, drafts_from, *run.kernels);
  load_ms_ = 1000 * stopwatch.seconds();
  history_.reserve(run.plan.program.config.context + 1);
}

Session::~Session() = default;

int Session::rewind_to_shared_prefix(std::span<const Token> prompt) {
  // The last token is computed even if it is cached, for its logits.
  const auto shared = std::ranges::mismatch(history_, prompt.first(prompt.size() - 1)).in1 - history_.begin();
  const int kept = engine_->state().rewind(0, static_cast<int>(shared));
  history_.resize(kept);
  return kept;
}

bool Session::prefill(std::span<const Token> prompt, const GenerateOptions& options, PhaseProfile& profile) {
  const size_t chunk = engine_->program().config.chunk;
  while (history_.size() < prompt.size()) {
    if (is_interrupted(options)) return false;
    const std::span<const Token> rest = prompt.subspan(history_.size());
    const size_t stable = engine_->program().layout.snapshots.bytes == 0 ? 0 : options.stable_tokens;
    const size_t until_stop = history_.size() < stable ? stable - history_.size() : rest.size();
    const std::span<const Token> tokens = rest.first(std::min({chunk, until_stop, rest.size()}));
    engine_->append(0, tokens, tokens.size() == rest.size() ? 1 : 0, profile);
    history_.insert(history_.end(), tokens.begin(), tokens.end());
    if (history_.size() == stable) engine_->state().save_snapshot(0);
    if (speculator_)
      speculator_->follow_prompt(history_, static_cast<int>(tokens.size()), history_.size() == stable, profile);
    engine_->check_cache(0);
  }
  return true;
}

void Session::add_sample(Sampler& sampler, PhaseProfile& profile) {
  const Stopwatch stopwatch;
  history_.push_back(sampler.sample(engine_->logits(0), history_));
  profile.other.ms += 1000 * stopwatch.seconds();
}

void Session::decode(Sampler& sampler, int most, const GenerateOptions& options, PhaseProfile& profile) {
  if (speculator_) {
    const std::span<const Token> stop_tokens = model_.defaults().stop_tokens;
    return speculator_->advance(history_, most, options.ignore_eos ? stop_tokens.first(0) : stop_tokens, sampler,
                                profile);
  }
  engine_->append(0, {&history_.back(), 1}, 1, profile);
  engine_->check_cache(0);
  add_sample(sampler, profile);
}

Generation Session::generate(std::span<const Token> prompt, const GenerateOptions& options) {
  const int context = engine_->program().config.context;
  if (prompt.empty()) fail(ErrorKind::kUsage, "empty_prompt", "the prompt has no tokens; give some text");
  if (std::ssize(prompt) > context) {
    fail(ErrorKind::kDoesNotFit, "context_length_exceeded",
         "{} tokens do not fit the context of {}; shorten them or raise --ctx", prompt.size(), context);
  }
  if (!options.stop_strings.empty()) model_.tokenizer();  // Stop strings need one, and this says why there is none.
  if (extra_stop_bytes(options.stop_strings) > stop_bytes_) {
    fail(ErrorKind::kDoesNotFit, "stop_strings_too_long",
         "the stop strings take more memory than the plan has for them; give fewer or shorter ones");
  }

  // The last token is only sampled, so it needs no place in the cache.
  const int room = context - static_cast<int>(prompt.size()) + 1;
  const std::optional<int> limit =
      options.max_tokens ? options.max_tokens : model_.defaults().answer_limit(prompt.size());
  const int most_tokens = std::min(room, limit.value_or(room));
  Generation result{.stop_reason = most_tokens == limit ? StopReason::kLength : StopReason::kContextFull};
  result.tokens.reserve(most_tokens);
  Sampler sampler(model_.spec()->vocabulary, options.sampling);
  const Tokenizer* tokenizer = model_.find_tokenizer();
  if (tokenizer != nullptr) result.text.reserve(tokenizer->longest_piece_bytes() * most_tokens);
  Answer answer(tokenizer, prompt.back(), options.stop_strings);
  const auto emit = [&](std::string_view text) {
    result.text += text;
    if (options.on_text && !text.empty()) options.on_text(text);
  };
  PhaseProfile prefill_profile;
  PhaseProfile decode_profile;

  if (is_interrupted(options)) {  // Before it costs the cache anything.
    result.stop_reason = StopReason::kInterrupted;
    return result;
  }
  result.reused_tokens = rewind_to_shared_prefix(prompt);
  if (speculator_) speculator_->start_answer(result.reused_tokens, prefill_profile);
  bool interrupted = !prefill(prompt, options, prefill_profile);
  while (!interrupted && std::ssize(result.tokens) < most_tokens) {
    const size_t position = prompt.size() + result.tokens.size();
    if (result.tokens.empty()) {
      add_sample(sampler, prefill_profile);
    } else if (position == history_.size()) {
      decode(sampler, most_tokens - static_cast<int>(result.tokens.size()), options, decode_profile);
    }
    const Token token = history_[position];
    result.tokens.push_back(token);

    if (!std::ranges::binary_search(model_.defaults().stop_tokens, token)) {
      emit(answer.add(token));
    } else if (!options.ignore_eos) {
      result.stop_reason = StopReason::kEndOfText;
      break;
    }
    if (answer.met_stop_string()) break;
    interrupted = is_interrupted(options);
  }
  emit(answer.finish());
  // A draft can run on past a stop string.
  if (!result.tokens.empty()) decode_profile.tokens = result.tokens.size() - 1;
  if (speculator_) result.draft = speculator_->counts();
  if (interrupted) result.stop_reason = StopReason::kInterrupted;
  if (answer.met_stop_string()) result.stop_reason = StopReason::kStopString;
  result.profile = GenerateProfile::from_phases(prefill_profile, decode_profile);
  return result;
}

}  // namespace plimsoll
