#pragma once

// A Sampler chooses the next token from a row of logits.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "base/token.h"
#include "text/token_bans.h"

namespace plimsoll {

/// Applied in the order of transformers: penalties, bans, temperature, top-k, top-p, min-p. The defaults are greedy,
/// with every filter off.
struct SamplingOptions {
  float temperature = 0;  ///< 0 is greedy.
  int top_k = 0;          ///< 0 keeps all. Ties with the k-th are kept.
  float top_p = 1;
  float min_p = 0;
  float repeat_penalty = 1;
  int repeat_window = 0;  ///< How many of the latest tokens are penalised; 0 is all of them.
  uint64_t seed = 0;
  float presence_penalty = 0;   ///< Taken once from the logit of each token in that window.
  float frequency_penalty = 0;  ///< Taken for each time that it occurs there.
  std::shared_ptr<const TokenBans> bans;

  /// Throws kUsage, naming the flag, for a value outside its range.
  void validate() const;

  bool operator==(const SamplingOptions&) const = default;
};

/// What a drafter expects the next sample to be.
struct Guess {
  Token token = 0;
  float confidence = 0;  ///< From 0 to 1, and higher where it is likelier to be right.
};

/// Picks the tokens of one answer from logits. The same seed and logits give the same tokens on every platform.
class Sampler {
 public:
  /// Validates the options.
  Sampler(size_t vocabulary, const SamplingOptions& options);
  static uint64_t resident_bytes(size_t vocabulary);

  /// `logits` holds `vocabulary` values, which the penalties and bans change; minus infinity rules a token out. Bans
  /// give way where they would leave no token, since a grammar has then asked for a banned one.
  /// Allocates nothing. Throws kBadModel if a logit is NaN or plus infinity, or if all are ruled out.
  Token sample(std::span<float> logits, std::span<const Token> history);
  /// What `sample` would give for these logits after `ahead` other samples, with the random number that it will use
  /// then. It changes no later sample. A draft model's logits may be more or fewer than `vocabulary`.
  Guess guess(std::span<float> logits, std::span<const Token> history, int ahead);

 private:
  struct Candidate {
    float value;  ///< A logit at first, and then a weight.
    Token token;
  };

  std::span<Candidate> filter(std::span<const float> logits, float highest);
  bool penalises() const;
  void penalise(std::span<float> logits, std::span<const Token> history);
  void ban(std::span<float> logits, std::span<const Token> history, int answered);
  float top_k_floor(std::span<const float> logits);
  std::span<Candidate> weigh(std::span<const float> logits, float floor, float highest);
  static std::span<Candidate> keep_from(std::span<Candidate> candidates, float least);
  std::span<Candidate> keep_top_p(std::span<Candidate> candidates) const;
  static Guess draw(std::span<const Candidate> candidates, uint64_t random);

  SamplingOptions options_;
  size_t vocabulary_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;
  std::vector<bool> penalised_;
  int answered_ = 0;
};

}  // namespace plimsoll
