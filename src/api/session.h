#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "api/draft/draft_counts.h"
#include "api/planning.h"
#include "engine/engine.h"
#include "text/sampler.h"

namespace plimsoll {

class Speculator;

struct GenerateOptions {
  std::optional<int> max_tokens;  ///< Without it, the model's own limit, or else until the context is full.
  SamplingOptions sampling;
  std::vector<std::string> stop_strings;
  bool ignore_eos = false;
  /// How much of the prompt the next one will start with too: the end of its last message. A snapshot is taken there.
  int stable_tokens = 0;
  std::function<void(std::string_view)> on_text;  ///< Gets whole UTF-8 characters.
  const std::atomic<bool>* interrupt = nullptr;   ///< Ends the generation once it is set.
};

enum class StopReason { kEndOfText, kStopString, kLength, kContextFull, kInterrupted };

struct Generation {
  std::string text;
  std::vector<Token> tokens;  ///< With the end-of-text token, if there was one.
  StopReason stop_reason = StopReason::kLength;
  int reused_tokens = 0;  ///< Of the prompt, from the cache.
  GenerateProfile profile;
  std::optional<DraftCounts> draft;  ///< If the plan has a drafter.
};

/// A loaded model and one sequence, whose cache carries over from one prompt to the next.
class Session {
 public:
  /// Downloads the weights if need be, and loads them. `model` must outlive the session. Throws kDoesNotFit if the
  /// plan does not.
  Session(Model& model, const PlannedRun& run, const OnLoadProgress& on_progress = {});
  ~Session();

  Engine& engine() { return *engine_; }
  double load_ms() const { return load_ms_; }

  /// Computes only what follows the longest prefix that `prompt` shares with the last prompt and answer.
  Generation generate(std::span<const Token> prompt, const GenerateOptions& options);

 private:
  /// False if interrupted.
  bool prefill(std::span<const Token> prompt, const GenerateOptions& options, PhaseProfile& profile);
  int rewind_to_shared_prefix(std::span<const Token> prompt);
  void add_sample(Sampler& sampler, PhaseProfile& profile);
  /// One pass, which adds from 1 to `most` tokens to the history.
  void decode(Sampler& sampler, int most, const GenerateOptions& options, PhaseProfile& profile);

  const Model& model_;
  std::optional<CachedWeights> cached_;
  std::optional<Engine> engine_;
  std::unique_ptr<Speculator> speculator_;
  double load_ms_ = 0;
  uint64_t stop_bytes_ = 0;     ///< What the plan has for long stop strings.
  std::vector<Token> history_;  ///< The last prompt and its answer. The cache holds all but the last few.
};

/// The model's own settings, and ours where it has none.
SamplingOptions default_sampling(const GenerationDefaults& defaults);

}  // namespace plimsoll
