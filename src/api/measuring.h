#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "plan/prediction.h"
#include "tune/phase.h"

namespace plimsoll {

/// Tokens a second; nothing for a phase that did not run.
std::optional<double> tokens_per_second(uint64_t tokens, double ms);

struct BenchResult {
  std::vector<double> prefill_tps;  ///< One for each repetition; empty for a test that was skipped.
  std::vector<double> decode_tps;
  GenerateProfile profile;  ///< Of each test's middle repetition.
};

/// Called with a test's phase as its timing starts, and with nothing as it ends.
using OnTimedTest = std::function<void(std::optional<Phase>)>;

/// llama-bench's two tests, on seeded random tokens and without sampling.
BenchResult bench(Engine& engine, const Workload& workload, int repetitions, const OnTimedTest& on_test = {});

struct Score {
  std::vector<double> logprobs;  ///< Of each token after the first.
  double perplexity = 0;
  GenerateProfile profile;
};

/// The rows of logits that `score` wants from one pass. A whole chunk's would take hundreds of megabytes.
constexpr int kScoreLogitRows = 32;

/// `tokens` are at least two. `on_logits` gets each token's logits in turn.
Score score(Engine& engine, std::span<const Token> tokens,
            const std::function<void(std::span<const float>)>& on_logits);

}  // namespace plimsoll
