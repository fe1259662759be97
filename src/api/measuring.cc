#include "api/measuring.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/fail.h"

namespace plimsoll {
namespace {

double total_ms(const PhaseProfile& phase) { return GenerateProfile::from_phases(phase, {}).prefill_ms; }

/// Drives the tests of `bench`. Each sequence has its own tokens, so that they choose their own experts.
class Bench {
 public:
  Bench(Engine& engine, const Workload& workload, const OnTimedTest& on_test)
      : engine_(engine), workload_(workload), on_test_(on_test), tokens_(workload.context() + workload.sequences) {
    std::mt19937 random(1);
    for (Token& token : tokens_) token = static_cast<Token>(random() % engine.program().spec->vocabulary);
    PhaseProfile warm_up;
    engine.append(0, std::span(tokens_).first(1), 1, warm_up);
  }

  /// Returns the middle repetition.
  PhaseProfile repeat(Phase phase, int repetitions, std::vector<double>& rates) {
    const bool is_prefill = phase == Phase::kPrefill;
    if ((is_prefill ? workload_.prefill_tokens : workload_.decode_tokens) == 0) return {};
    std::vector<PhaseProfile> profiles(repetitions);
    for (PhaseProfile& profile : profiles) {
      is_prefill ? fill(1, workload_.prefill_depth) : fill(workload_.sequences, workload_.decode_depth);
      if (on_test_) on_test_(phase);
      is_prefill ? prefill(profile) : decode(profile);
      if (on_test_) on_test_(std::nullopt);
      rates.push_back(1000 * static_cast<double>(profile.tokens) / total_ms(profile));
    }
    std::ranges::sort(profiles, {}, total_ms);
    return profiles[profiles.size() / 2];
  }

 private:
  /// Only what an earlier test has not left in the cache is computed.
  void fill(int sequences, int depth) {
    PhaseProfile untimed;
    for (int sequence = 0; sequence < sequences; ++sequence) {
      const int kept = engine_.state().rewind(sequence, depth);
      engine_.append(sequence, std::span(tokens_).subspan(sequence + kept, depth - kept), 0, untimed);
      engine_.state().save_snapshot(sequence);
    }
  }

  void prefill(PhaseProfile& profile) {
    engine_.append(0, std::span(tokens_).subspan(workload_.prefill_depth, workload_.prefill_tokens), 1, profile);
  }

  void decode(PhaseProfile& profile) {
    const int sequences = workload_.sequences;
    const int most_together = engine_.program().config.logit_rows;
    std::vector<Span> spans(sequences);
    for (int position = workload_.decode_depth; position < workload_.decode_depth + workload_.decode_tokens;
         ++position) {
      for (int sequence = 0; sequence < sequences; ++sequence) spans[sequence] = {sequence, position, 1, 1};
      for (int first = 0; first < sequences; first += most_together) {
        const int count = std::min(most_together, sequences - first);
        engine_.forward({std::span(spans).subspan(first, count), std::span(tokens_).subspan(position + first, count)},
                        profile);
      }
    }
  }

  Engine& engine_;
  const Workload& workload_;
  const OnTimedTest& on_test_;
  std::vector<Token> tokens_;  ///< Sequence s starts at the s-th.
};

double log_probability(std::span<const float> logits, Token token) {
  const float highest = *std::ranges::max_element(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  if (!std::isfinite(total) || !std::isfinite(logits[token])) {
    fail(ErrorKind::kBadModel, "bad_logits",
         "the model's output is not a number, so its weights are damaged; download it again");
  }
  return logits[token] - highest - std::log(total);
}

}  // namespace

std::optional<double> tokens_per_second(uint64_t tokens, double ms) {
  return tokens == 0 ? std::nullopt : std::optional(1000 * static_cast<double>(tokens) / ms);
}

BenchResult bench(Engine& engine, const Workload& workload, int repetitions, const OnTimedTest& on_test) {
  Bench tests(engine, workload, on_test);
  BenchResult result;
  const PhaseProfile prefill = tests.repeat(Phase::kPrefill, repetitions, result.prefill_tps);
  const PhaseProfile decode = tests.repeat(Phase::kDecode, repetitions, result.decode_tps);
  result.profile = GenerateProfile::from_phases(prefill, decode);
  return result;
}

Score score(Engine& engine, std::span<const Token> tokens,
            const std::function<void(std::span<const float>)>& on_logits) {
  check_tokens(*engine.program().spec, tokens);
  engine.state().rewind(0, 0);
  Score result;
  result.logprobs.reserve(tokens.size());
  PhaseProfile profile;
  const size_t slice = engine.program().config.logit_rows;
  for (size_t first = 0; first < tokens.size(); first += slice) {
    const auto rows = static_cast<int>(std::min(slice, tokens.size() - first));
    engine.append(0, tokens.subspan(first, rows), rows, profile);
    engine.check_cache(0);
    for (int row = 0; row < rows; ++row) {
      const size_t next = first + row + 1;
      if (next < tokens.size()) result.logprobs.push_back(log_probability(engine.logits(row), tokens[next]));
      if (on_logits) on_logits(engine.logits(row));
    }
  }
  const double sum = std::accumulate(result.logprobs.begin(), result.logprobs.end(), 0.0);
  result.perplexity = std::exp(-sum / static_cast<double>(result.logprobs.size()));
  result.profile = GenerateProfile::from_phases(profile, {});
  return result;
}

}  // namespace plimsoll
