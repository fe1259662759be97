// The policy against a simulated machine, and the look-up. Whole answers are checked in tests/test_speculation.py.

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "generate/draft/draft_policy.h"
#include "generate/draft/lookup_drafter.h"

namespace plimsoll {
namespace {

/// Times are in plain passes.
struct SimulatedRun {
  double row = 0;
  double guess = 0;
  DraftPolicy policy{false};
  std::mt19937 random{1};
  int backlog = 0;
  int longest_draft = 0;

  /// Tokens for each unit of time, with a drafter that is always very sure, and right with this chance.
  double speed(double chance, int tokens) {
    constexpr float kSure = 0.9F;
    double time = 0;
    int made = 0;
    while (made < tokens) {
      DraftPolicy::Draft draft;
      int guesses = 0;
      while (guesses == draft.tokens && guesses < 31 && policy.wants_guess(draft, backlog)) {
        const double seconds = guess * (1 + 0.1 * backlog);
        policy.record_guess(std::exchange(backlog, 0), seconds);
        policy.extend(draft, kSure);
        draft.guess_seconds += seconds;
        ++guesses;
      }
      int right = 0;
      for (bool is_right = true; is_right && right < guesses; right += is_right ? 1 : 0) {
        is_right = std::bernoulli_distribution(chance)(random);
        policy.record_outcome(kSure, is_right);
      }
      const int gained = 1 + std::min(right, draft.tokens);
      policy.record_pass(draft, 1 + row * draft.tokens, gained);
      time += 1 + row * draft.tokens + draft.guess_seconds;
      made += gained;
      backlog += guesses == 0 ? 1 : 0;
      longest_draft = std::max(longest_draft, draft.tokens);
    }
    return made / time;
  }

  /// That of the best fixed length, by arithmetic.
  double best_speed(double chance) const {
    double best = 1;
    for (int length = 1; length <= 31; ++length)
      best = std::max(best, (1 - std::pow(chance, length + 1)) / (1 - chance) / (1 + length * (row + guess)));
    return best;
  }
};

TEST(DraftPolicy, LosesLittleToADrafterThatIsSureAndWrong) {
  for (const double row : {0.05, 0.2, 0.6}) {
    for (const double guess : {0.0, 0.05, 0.2})
      EXPECT_GT((SimulatedRun{row, guess}.speed(0.02, 500)), 0.97) << row << " " << guess;
  }
}

TEST(DraftPolicy, ComesNearTheBestFixedLength) {
  for (const double row : {0.003, 0.1, 0.4}) {
    for (const double guess : {0.0, 0.1}) {
      for (const double chance : {0.5, 0.8, 0.95}) {
        SimulatedRun run{row, guess};
        EXPECT_GT(run.speed(chance, 5000), 0.9 * run.best_speed(chance)) << row << " " << guess << " " << chance;
      }
    }
  }
}

TEST(DraftPolicy, DraftsLongWhenAPassCostsTheSameForAnyLength) {
  SimulatedRun streamed{0.003};
  SimulatedRun resident{0.3};
  streamed.speed(0.85, 500);
  resident.speed(0.85, 500);
  EXPECT_GE(streamed.longest_draft, 20);
  EXPECT_LE(resident.longest_draft, 12);
}

TEST(DraftPolicy, ResumesWhenTheTextBecomesEasier) {
  for (const double guess : {0.0, 0.05}) {
    SimulatedRun run{0.1, guess};
    run.speed(0.02, 500);
    EXPECT_GT(run.speed(0.95, 1000), 0.6 * run.best_speed(0.95)) << guess;
  }
}

TEST(DraftPolicy, RecoversFromAStallThatMadeRowsLookDear) {
  SimulatedRun run{5};
  run.speed(0.6, 100);
  run.row = 0.05;
  EXPECT_GT(run.speed(0.6, 2000), 0.8 * run.best_speed(0.6));
}

std::vector<Token> looked_up(std::vector<Token> text, int count) {
  LookupDrafter drafter;
  Sampler sampler(1, {});
  std::vector<Token> draft;
  for (int ahead = 0; ahead < count; ++ahead) {
    const std::optional<Guess> guess = drafter.guess(text, ahead, sampler);
    if (!guess) break;
    text.push_back(guess->token);
    draft.push_back(guess->token);
  }
  return draft;
}

TEST(LookupDrafter, ContinuesTheLatestOfTheLongestMatches) {
  using Tokens = std::vector<Token>;
  EXPECT_EQ(looked_up({1}, 2), Tokens{});
  EXPECT_EQ(looked_up({1, 2, 3}, 2), Tokens{});
  EXPECT_EQ(looked_up({1, 2, 3, 4, 9, 2, 5, 1, 2}, 2), (Tokens{3, 4}));
  EXPECT_EQ(looked_up({1, 2, 3, 1, 2, 4, 7, 1, 2}, 2), (Tokens{4, 7}));
  EXPECT_EQ(looked_up({1, 2, 1}, 5), (Tokens{2, 1, 2, 1, 2}));  // It runs on into its own guesses.
}

}  // namespace
}  // namespace plimsoll
