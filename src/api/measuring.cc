#include "api/measuring.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/fail.h"

namespace plimsoll {
namespace {

double total_ms(const PhaseProfile& phase) { return GenerateProfile::from_phases(phase, {}).prefill_ms; }

/// Times `count` tokens after the first `depth`, in batches of at most `batch`. Returns the middle repetition.
PhaseProfile repeat_test(Engine& engine, std::span<const Token> tokens, int depth, int count, int batch,
                         int repetitions, std::vector<double>& rates) {
  if (count == 0) return {};
  std::vector<PhaseProfile> profiles(repetitions);
  for (PhaseProfile& profile : profiles) {
    PhaseProfile untimed;
    const int kept = engine.state().rewind(0, depth);
    engine.append(0, tokens.subspan(kept, depth - kept), 0, untimed);
    engine.state().save_snapshot(0);
    for (int done = 0; done < count; done += batch) engine.append(0, tokens.subspan(depth + done, batch), 1, profile);
    rates.push_back(1000 * count / total_ms(profile));
  }
  std::ranges::sort(profiles, {}, total_ms);
  return profiles[profiles.size() / 2];
}

double log_probability(std::span<const float> logits, Token token) {
  const float highest = *std::ranges::max_element(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  if (!std::isfinite(total)) {
    fail(ErrorKind::kBadModel, "bad_logits",
         "the model's output is not a number, so its weights are damaged; download it again");
  }
  return logits[token] - highest - std::log(total);
}

}  // namespace

std::optional<double> tokens_per_second(uint64_t tokens, double ms) {
  return tokens == 0 ? std::nullopt : std::optional(1000 * static_cast<double>(tokens) / ms);
}

BenchResult bench(Engine& engine, const Workload& workload, int repetitions) {
  std::vector<Token> tokens(workload.context());
  std::mt19937 random(1);
  for (Token& token : tokens) token = static_cast<Token>(random() % engine.program().spec->vocabulary);

  PhaseProfile warm_up;
  engine.append(0, std::span(tokens).first(1), 1, warm_up);
  BenchResult result;
  const PhaseProfile prefill = repeat_test(engine, tokens, workload.prefill_depth, workload.prefill_tokens,
                                           workload.prefill_tokens, repetitions, result.prefill_tps);
  const PhaseProfile decode =
      repeat_test(engine, tokens, workload.decode_depth, workload.decode_tokens, 1, repetitions, result.decode_tps);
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
  const size_t slice = engine.program().choices.logit_rows;
  for (size_t first = 0; first < tokens.size(); first += slice) {
    const auto rows = static_cast<int>(std::min(slice, tokens.size() - first));
    engine.append(0, tokens.subspan(first, rows), rows, profile);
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
