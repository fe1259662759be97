#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "base/test_support.h"
#include "text/sampler.h"
#include "text/text_stream.h"

namespace {
std::atomic<size_t> allocations;
}  // namespace

// NOLINTBEGIN: counts allocations, and leaves the work to the aligned forms, which sanitizers still watch.
void* operator new(size_t bytes) {
  ++allocations;
  return operator new (bytes, std::align_val_t{alignof(std::max_align_t)});
}
void* operator new(size_t bytes, const std::nothrow_t& tag) noexcept {
  ++allocations;
  return operator new (bytes, std::align_val_t{alignof(std::max_align_t)}, tag);
}
void operator delete(void* block) noexcept { operator delete (block, std::align_val_t{alignof(std::max_align_t)}); }
void operator delete(void* block, size_t /*bytes*/) noexcept { operator delete(block); }
// NOLINTEND

namespace plimsoll {
namespace {

using Logits = std::vector<float>;
using Strings = std::vector<std::string>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Token sample_once(Logits logits, const SamplingOptions& options, const std::vector<Token>& history = {}) {
  return Sampler(logits.size(), options).sample(logits, history);
}

/// Each count is within five standard deviations of its expectation, so a token of weight 0 is never drawn.
void expect_distribution(Logits logits, const SamplingOptions& options, const std::vector<double>& weights) {
  constexpr int kDraws = 20'000;
  Sampler sampler(logits.size(), options);
  std::vector<int> counts(logits.size());
  for (int i = 0; i < kDraws; ++i) ++counts.at(sampler.sample(logits, {}));
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (size_t token = 0; token < counts.size(); ++token) {
    const double p = weights[token] / total;
    EXPECT_NEAR(counts[token], kDraws * p, 5 * std::sqrt(kDraws * p * (1 - p))) << "token " << token;
  }
}

TEST(Sampler, FiltersInTheOrderOfTransformers) {
  const Logits logits = {std::log(2.0F), std::log(8.0F), -kInfinity, std::log(1.0F), std::log(5.0F), std::log(4.0F)};
  expect_distribution(logits, {.temperature = 1}, {2, 8, 0, 1, 5, 4});
  expect_distribution(logits, {.temperature = 0.5}, {4, 64, 0, 1, 25, 16});
  expect_distribution(logits, {.temperature = 1, .top_k = 2}, {0, 8, 0, 0, 5, 0});
  expect_distribution(logits, {.temperature = 1, .top_p = 0.7F}, {0, 8, 0, 0, 5, 4});              // 13/20 falls short,
  expect_distribution(logits, {.temperature = 1, .top_k = 3, .top_p = 0.7F}, {0, 8, 0, 0, 5, 0});  // 13/17 does not,
  expect_distribution(logits, {.temperature = 0.5, .top_p = 0.7F}, {0, 64, 0, 0, 25, 0});          // nor does 89/110.
  expect_distribution(logits, {.temperature = 1, .top_p = 0.7F, .min_p = 0.3F}, {0, 8, 0, 0, 5, 4});
  expect_distribution(logits, {.temperature = 1, .min_p = 0.2F}, {2, 8, 0, 0, 5, 4});
  expect_distribution(logits, {.temperature = 1, .top_p = 0}, {0, 1, 0, 0, 0, 0});
  expect_distribution(logits, {.temperature = 1, .min_p = 1}, {0, 1, 0, 0, 0, 0});
  expect_distribution(logits, {.temperature = 1e-44F}, {0, 1, 0, 0, 0, 0});
  expect_distribution(logits, {.temperature = 1e38F}, {1, 1, 0, 1, 1, 1});
  expect_distribution({1, 1, 0, 1}, {.temperature = 1, .top_k = 2}, {1, 1, 0, 1});
  expect_distribution({1, 1, 1, 1}, {.temperature = 1, .top_p = 0.5}, {1, 1, 0, 0});
}

TEST(Sampler, AgreesWithSortingOnALargerVocabulary) {
  // Token 389 r mod 1001 has rank r, and the weight e^(-r/200).
  Logits logits(1001);
  for (size_t rank = 0; rank < logits.size(); ++rank) logits[rank * 389 % 1001] = static_cast<float>(rank) / -200;
  const auto best = [](size_t count) {
    std::vector<double> weights(1001);
    for (size_t rank = 0; rank < count; ++rank) weights[rank * 389 % 1001] = std::exp(static_cast<double>(rank) / -200);
    return weights;
  };
  expect_distribution(logits, {.temperature = 1, .top_k = 40}, best(40));
  // The best n hold (1 - e^(-n/200)) / (1 - e^(-1001/200)) of the mass, which passes 0.3 at n = 70.8.
  expect_distribution(logits, {.temperature = 1, .top_p = 0.3F}, best(71));
}

TEST(Sampler, BansGiveWayOnlyWhenNothingElseIsAllowed) {
  const auto bans = std::make_shared<const TokenBans>(TokenBans{.always = {1, 1, 2, 99}});
  for (const float temperature : {0.0F, 1.0F}) {
    EXPECT_EQ(sample_once({-50, 9, 8}, {.temperature = temperature, .bans = bans}), 0);
    EXPECT_EQ(sample_once({-kInfinity, -90, 8}, {.temperature = temperature, .bans = bans}), 2);
  }
}

TEST(Sampler, GreedyTakesTheFirstHighestAndNanIsAnErrorAnywhere) {
  for (size_t at = 0; at < 150; ++at) {
    Logits logits(150, -3);
    logits[at] = logits.back() = -1;
    EXPECT_EQ(sample_once(logits, {}), at);
    for (const float bad : {std::nanf(""), kInfinity}) {
      logits[at] = bad;
      EXPECT_EQ(error_from([&] { sample_once(logits, {}); }).kind(), ErrorKind::kBadModel);
    }
  }
  EXPECT_EQ(error_from([] { sample_once({-kInfinity}, {.temperature = 1}); }).code(), "bad_logits");
}

TEST(Sampler, PenalisesEachTokenOnceWithinTheWindow) {
  Logits logits = {4, -4, 4, 3};
  Sampler sampler(logits.size(), {.repeat_penalty = 2, .repeat_window = 4});
  EXPECT_EQ(sampler.sample(logits, std::vector<Token>{2, 0, 0, 1, 99}), 2);
  EXPECT_EQ(logits, Logits({2, -8, 4, 3}));
  EXPECT_EQ(sample_once({4, -4, 4, 3}, {.repeat_penalty = 2}, {2, 0, 0, 1, 1}), 3);
}

TEST(Sampler, TheSeedFixesTheTokens) {
  // The C++ standard fixes mt19937_64, and among 256 equal logits the token is the top byte of its next value.
  Logits logits(256);
  Sampler sampler(logits.size(), {.temperature = 0.7F, .seed = 42});
  std::mt19937_64 random(42);
  for (int i = 0; i < 100; ++i) EXPECT_EQ(sampler.sample(logits, {}), random() >> 56);
}

TEST(Sampler, AGuessUsesTheRandomNumberOfItsPositionAndLeavesItUnused) {
  Logits logits(256);
  Logits padded(300);
  Sampler sampler(logits.size(), {.temperature = 0.7F, .seed = 42});
  std::mt19937_64 random(42);
  std::vector<Token> expected;
  for (int ahead = 0; ahead < 20; ++ahead) {
    expected.push_back(static_cast<Token>(random() >> 56));
    const Guess guess = sampler.guess(padded, {}, ahead);
    EXPECT_EQ(guess.token, expected.back());
    EXPECT_FLOAT_EQ(guess.confidence, 1.0F / 256);
  }
  for (const Token token : expected) EXPECT_EQ(sampler.sample(logits, {}), token);
}

TEST(Sampler, NamesTheFlagOfABadOption) {
  const std::pair<SamplingOptions, std::string_view> cases[] = {{{.temperature = -1}, "--temp"},
                                                                {{.temperature = std::nanf("")}, "--temp"},
                                                                {{.top_k = -1}, "--top-k"},
                                                                {{.top_p = 1.5}, "--top-p"},
                                                                {{.min_p = -0.5}, "--min-p"},
                                                                {{.repeat_penalty = 0}, "--repeat-penalty"},
                                                                {{.repeat_window = -1}, "--repeat-window"}};
  for (const auto& entry : cases) {
    const Error error = error_from([&] { entry.first.validate(); });
    EXPECT_EQ(error.kind(), ErrorKind::kUsage);
    EXPECT_TRUE(std::string_view(error.what()).starts_with(entry.second)) << error.what();
  }
}

TEST(Generation, ATokenAllocatesNothing) {
  Logits logits(5000);
  std::iota(logits.begin(), logits.end(), 0.0F);
  const std::vector<Token> history = {1, 2};
  const size_t at_first = allocations;
  Sampler sampler(logits.size(), {.temperature = 9, .top_k = 50, .top_p = 0.9F, .min_p = 0.1F, .repeat_penalty = 2});
  TextStream stream({std::string(100, 'a') + "b"}, 20);
  const std::string pieces[] = {std::string(20, 'a'), "\xf0\x9f\x9a", std::string(20, '\xff')};
  const size_t before = allocations;
  for (int i = 0; i < 100; ++i) {
    sampler.sample(logits, history);
    stream.push(pieces[std::max(i % 10 - 7, 0)]);
  }
  stream.finish();
  EXPECT_EQ(allocations, before);
  EXPECT_GT(before, at_first);
}

TEST(TextStream, HoldsBackOnlyWhatIsInDoubt) {
  TextStream stream({"END", ""}, 8);
  EXPECT_EQ(stream.push("a\xc3"), "a");
  EXPECT_EQ(stream.push("\xa9 EN"), "é ");
  EXPECT_EQ(stream.push("E"), "EN");
  EXPECT_FALSE(stream.stopped());
  EXPECT_EQ(stream.push("ND more"), "");
  EXPECT_TRUE(stream.stopped());
  EXPECT_EQ(stream.push("x"), "");
  EXPECT_EQ(stream.finish(), "");
  EXPECT_EQ(error_from([] { TextStream({"\xff"}, 8); }).kind(), ErrorKind::kUsage);
}

TEST(TextStream, AnySplitGivesTheSameText) {
  // Bytes, and what Python's bytes.decode(errors="replace") makes of them.
  const std::pair<std::string, std::string> fragments[] = {
      {"a", "a"},        {"b", "b"},         {"ab", "ab"},          {"é", "é"},        {"🚢", "🚢"},
      {"\xff", "�"},     {"\xc0\x80", "��"}, {"\xf0\x9f\x9a", "�"}, {"\xe2\x82", "�"}, {"\xed\xa0\x80", "���"},
      {"\xf4\x90", "��"}};
  std::mt19937 random(7);
  for (int round = 0; round < 20'000; ++round) {
    const size_t kinds = round % 2 == 0 ? 3 : std::size(fragments);
    std::string bytes;
    std::string text;
    while (random() % 12 != 0) {
      const auto& fragment = fragments[random() % kinds];
      bytes += fragment.first;
      text += fragment.second;
    }
    Strings stops(random() % 4);
    size_t cut = std::string::npos;
    for (std::string& stop : stops) {
      for (size_t count = 1 + random() % 4; count > 0; --count) stop += fragments[random() % kinds].second;
      cut = std::min(cut, text.find(stop));
    }

    TextStream stream(stops, 5);
    std::string shown;
    for (size_t at = 0, length = 0; at < bytes.size(); at += length) {
      length = random() % 6;
      shown += stream.push(bytes.substr(at, length));
      ASSERT_NE(text[std::min(shown.size(), text.size())] & 0xc0, 0x80) << "a character was split";
    }
    shown += stream.finish();
    ASSERT_EQ(shown, text.substr(0, cut)) << "round " << round;
    ASSERT_EQ(stream.stopped(), cut != std::string::npos);
  }
}

}  // namespace
}  // namespace plimsoll
