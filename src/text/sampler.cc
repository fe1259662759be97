#include "text/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"

// The same seed must give the same tokens everywhere. So nothing here calls libm or a standard distribution, whose
// results vary by platform, and weights are summed as integers, so that the order of a sum cannot matter.

namespace plimsoll {
namespace {

// Four lanes are native to every x86-64 and ARM64 processor.
using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
constexpr size_t kLanes = 4;
constexpr size_t kBlock = 64;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
/// Relative to the likeliest token. Anything rarer is never drawn.
constexpr float kLeastWeight = 0x1p-40F;

uint64_t mass(float weight) { return static_cast<uint64_t>(static_cast<int64_t>(weight * (1 / kLeastWeight))); }

Floats splat(float value) { return Floats{value, value, value, value}; }
Floats larger(Floats a, Floats b) { return a > b ? a : b; }

Floats load(const float* values) {
  Floats lanes;
  std::memcpy(&lanes, values, sizeof lanes);
  return lanes;
}

/// Calls `visit(values, first token)` for each block of logits, the last padded with minus infinity.
template <class Visit>
void for_each_block(std::span<const float> logits, Visit visit) {
  std::array<float, kBlock> last{};
  for (size_t start = 0; start < logits.size(); start += kBlock) {
    const float* block = &logits[start];
    if (logits.size() - start < kBlock) {
      last.fill(-kInfinity);
      std::copy_n(block, logits.size() - start, last.begin());
      block = last.data();
    }
    visit(block, start);
  }
}

/// Plus infinity if the block holds a NaN.
float highest_in(const float* block) {
  Floats even = splat(-kInfinity);
  Floats odd = even;
  Ints finite = ~Ints{};
  for (size_t i = 0; i < kBlock; i += 2 * kLanes) {
    const Floats first = load(block + i);
    const Floats second = load(block + i + kLanes);
    even = larger(even, first);
    odd = larger(odd, second);
    finite &= first + second < kInfinity;
  }
  if ((finite[0] & finite[1] & finite[2] & finite[3]) == 0) return kInfinity;
  const Floats lanes = larger(even, odd);
  return std::max({lanes[0], lanes[1], lanes[2], lanes[3]});
}

/// The first of the highest logits.
size_t find_highest(std::span<const float> logits) {
  float highest = -kInfinity;
  size_t best = 0;
  for_each_block(logits, [&](const float* block, size_t start) {
    if (const float top = highest_in(block); top > highest) {
      highest = top;
      best = start;
    }
  });
  if (std::isinf(highest)) {
    fail(ErrorKind::kBadModel, "bad_logits",
         "the model's logits are NaN or infinite; its weights are probably damaged, so download it again");
  }
  while (logits[best] != highest) ++best;
  return best;
}

/// 2^x for x up to 0, to within 3e-7 of the result; below the least weight it is only small.
Floats power_of_two(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  x = larger(x, splat(-64));
  const Floats rounded = x + kRounder;
  const Floats y = (x - (rounded - kRounder)) * std::numbers::ln2_v<float>;
  const Floats series =
      1 + y * (1 + y * (0.5F + y * (1.0F / 6 + y * (1.0F / 24 + y * (1.0F / 120 + y * (1.0F / 720))))));
  const Ints exponent = std::bit_cast<Ints>(rounded) - std::bit_cast<int32_t>(kRounder);
  return series * std::bit_cast<Floats>((exponent + 127) << 23);
}

void require(bool valid, std::string_view flag, double value, std::string_view range) {
  if (!valid) fail(ErrorKind::kUsage, "bad_sampling_option", "{} is {:g}; give {}", flag, value, range);
}

}  // namespace

void SamplingOptions::validate() const {
  require(temperature >= 0 && temperature < kInfinity, "--temp", temperature, "a number from 0 (greedy) upwards");
  require(top_k >= 0, "--top-k", top_k, "a count of tokens, or 0 for all");
  require(top_p >= 0 && top_p <= 1, "--top-p", top_p, "a number from 0 to 1");
  require(min_p >= 0 && min_p <= 1, "--min-p", min_p, "a number from 0 to 1");
  require(repeat_penalty > 0 && repeat_penalty < kInfinity, "--repeat-penalty", repeat_penalty,
          "a number above 0, or 1 for no penalty");
  require(repeat_window >= 0, "--repeat-window", repeat_window, "a count of tokens, or 0 for all");
  require(std::isfinite(presence_penalty), "--presence-penalty", presence_penalty, "a number, or 0 for no penalty");
  require(std::isfinite(frequency_penalty), "--frequency-penalty", frequency_penalty, "a number, or 0 for no penalty");
}

Sampler::Sampler(size_t vocabulary, const SamplingOptions& options)
    : options_(options), vocabulary_(vocabulary), random_(options.seed) {
  options.validate();
  if (options.temperature > 0 || options.bans) candidates_.resize(vocabulary + kBlock);
  if (penalises()) penalised_.resize(vocabulary);
}

uint64_t Sampler::resident_bytes(size_t vocabulary) {
  constexpr uint64_t kPageRounding = 16 * kKiB;
  return sizeof(Sampler) + (vocabulary + kBlock) * sizeof(Candidate) + vocabulary / 8 + kPageRounding;
}

Token Sampler::sample(std::span<float> logits, std::span<const Token> history) {
  if (logits.size() != vocabulary_) throw std::logic_error("the sampler was made for another vocabulary");
  if (penalises()) penalise(logits, history);
  if (options_.bans) ban(logits, history, answered_);
  ++answered_;
  const size_t best = find_highest(logits);
  if (options_.temperature == 0) return static_cast<Token>(best);
  return draw(filter(logits, logits[best]), random_()).token;
}

Guess Sampler::guess(std::span<float> logits, std::span<const Token> history, int ahead) {
  logits = logits.first(std::min(logits.size(), vocabulary_));
  if (penalises()) penalise(logits, history);
  if (options_.bans) ban(logits, history, answered_ + ahead);
  const size_t best = find_highest(logits);
  if (options_.temperature > 0) {
    std::mt19937_64 later = random_;
    later.discard(ahead);
    return draw(filter(logits, logits[best]), later());
  }
  const float highest = std::exchange(logits[best], -kInfinity);
  float second = -kInfinity;
  for_each_block(logits, [&](const float* block, size_t /*start*/) { second = std::max(second, highest_in(block)); });
  logits[best] = highest;
  // A lead of one nat is right about half the time.
  return {static_cast<Token>(best), 1 - 1 / (1 + highest - second)};
}

std::span<Sampler::Candidate> Sampler::filter(std::span<const float> logits, float highest) {
  std::span<Candidate> candidates = weigh(logits, top_k_floor(logits), highest);
  if (options_.top_p < 1) candidates = keep_top_p(candidates);
  if (options_.min_p > 0) candidates = keep_from(candidates, options_.min_p);
  return candidates;
}

bool Sampler::penalises() const {
  return options_.repeat_penalty != 1 || options_.presence_penalty != 0 || options_.frequency_penalty != 0;
}

/// The repeat penalty applies once for each token, however often it occurs.
void Sampler::penalise(std::span<float> logits, std::span<const Token> history) {
  if (options_.repeat_window > 0) history = history.last(std::min<size_t>(history.size(), options_.repeat_window));
  for (const Token token : history) {
    if (static_cast<size_t>(token) >= logits.size()) continue;
    float& logit = logits[token];
    if (!penalised_[token]) {
      penalised_[token] = true;
      logit = logit < 0 ? logit * options_.repeat_penalty : logit / options_.repeat_penalty;
      logit -= options_.presence_penalty;
    }
    logit -= options_.frequency_penalty;
  }
  std::fill(penalised_.begin(), penalised_.end(), false);
}

void Sampler::ban(std::span<float> logits, std::span<const Token> history, int answered) {
  size_t count = 0;
  options_.bans->for_each(history, answered, [&](Token token) {
    if (static_cast<size_t>(token) >= logits.size() || logits[token] == -kInfinity) return;
    candidates_[count++] = {std::exchange(logits[token], -kInfinity), token};
  });
  if (std::ranges::any_of(logits, [](float logit) { return logit != -kInfinity; })) return;
  for (const Candidate& banned : std::span(candidates_).first(count)) logits[banned.token] = banned.value;
}

/// The k-th highest logit. Those above the k-th so far are gathered, and thinned to k whenever they pile up.
float Sampler::top_k_floor(std::span<const float> logits) {
  const auto k = static_cast<size_t>(options_.top_k);
  float floor = std::numeric_limits<float>::lowest();
  if (k == 0 || k >= vocabulary_) return floor;
  Candidate* gathered = candidates_.data();
  size_t count = 0;
  const auto thin = [&] {
    std::nth_element(gathered, gathered + k - 1, gathered + count, [](auto a, auto b) { return a.value > b.value; });
    floor = gathered[k - 1].value;
    count = k;
  };
  for_each_block(logits, [&](const float* block, size_t /*start*/) {
    if (highest_in(block) <= floor) return;
    for (size_t i = 0; i < kBlock; ++i) {
      gathered[count].value = block[i];
      count += block[i] > floor ? 1 : 0;
    }
    if (count >= 2 * k + kBlock) thin();
  });
  if (count >= k) thin();
  return floor;
}

/// The tokens from `floor` up, in order of id, with their probabilities relative to the highest.
std::span<Sampler::Candidate> Sampler::weigh(std::span<const float> logits, float floor, float highest) {
  const auto scale = static_cast<float>(
      std::min<double>(std::numbers::log2e / options_.temperature, std::numeric_limits<float>::max()));
  Candidate* next = candidates_.data();
  for_each_block(logits, [&](const float* block, size_t start) {
    if (options_.top_k > 0 && highest_in(block) < floor) return;
    std::array<float, kBlock> weights;
    for (size_t i = 0; i < kBlock; i += kLanes) {
      const Floats values = load(block + i);
      const Floats lanes = values >= floor ? power_of_two((values - highest) * scale) : splat(0);
      std::memcpy(&weights[i], &lanes, sizeof lanes);
    }
    for (size_t i = 0; i < kBlock; ++i) {
      *next = {weights[i], static_cast<Token>(start + i)};
      next += weights[i] >= kLeastWeight ? 1 : 0;
    }
  });
  return {candidates_.data(), next};
}

std::span<Sampler::Candidate> Sampler::keep_from(std::span<Candidate> candidates, float least) {
  size_t count = 0;
  for (const Candidate candidate : candidates) {
    candidates[count] = candidate;
    count += candidate.value >= least ? 1 : 0;
  }
  return candidates.first(count);
}

/// Keeps a token if the likelier ones hold less than top_p of the mass. Weights order as their 30 low bits do, so
/// three histograms of ten bits each find the least weight to keep, with no sorting.
std::span<Sampler::Candidate> Sampler::keep_top_p(std::span<Candidate> candidates) const {
  constexpr uint32_t kBuckets = 1024;
  uint32_t least_bits = 0;
  uint64_t wanted = 0;  // The mass still to be found at or below the bucket in hand.
  for (const int shift : {20, 10, 0}) {
    std::array<uint64_t, kBuckets> masses{};
    for (const Candidate candidate : candidates) {
      const uint32_t bucket = (std::bit_cast<uint32_t>(candidate.value) - least_bits) >> shift;
      if (bucket < kBuckets) masses[bucket] += mass(candidate.value);
    }
    if (wanted == 0) {
      const uint64_t total = std::accumulate(masses.begin(), masses.end(), uint64_t{0});
      wanted = std::clamp<uint64_t>(static_cast<uint64_t>(static_cast<double>(total) * options_.top_p), 1, total);
    }
    uint32_t bucket = kBuckets - 1;
    for (; masses[bucket] < wanted; --bucket) wanted -= masses[bucket];
    least_bits += bucket << shift;
    candidates = keep_from(candidates, std::bit_cast<float>(least_bits));
  }
  // Of the tokens tied at the least weight, the lowest ids stay.
  const auto least = std::bit_cast<float>(least_bits);
  uint64_t ties = ceil_div(wanted, mass(least));
  for (Candidate& candidate : candidates) {
    if (candidate.value != least) continue;
    if (ties == 0) candidate.value = 0;
    if (ties > 0) --ties;
  }
  return candidates;
}

/// With the token's probability as its confidence.
Guess Sampler::draw(std::span<const Candidate> candidates, uint64_t random) {
  uint64_t total = 0;
  for (const Candidate candidate : candidates) total += mass(candidate.value);
  auto point = static_cast<uint64_t>(static_cast<__uint128_t>(random) * total >> 64);
  size_t chosen = 0;
  for (; point >= mass(candidates[chosen].value); ++chosen) point -= mass(candidates[chosen].value);
  return {candidates[chosen].token, static_cast<float>(mass(candidates[chosen].value)) / static_cast<float>(total)};
}

}  // namespace plimsoll
