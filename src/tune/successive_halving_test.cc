// Times are made up from planted speeds and seeded noise. Nothing is timed.

#include "tune/successive_halving.h"

#include <gtest/gtest.h>

#include <cmath>

#include "tune/kernel_table.h"

namespace plimsoll {
namespace {

/// The machine slows down by half over the search, and one timing in twenty is disturbed.
SuccessiveHalving::Outcome run_halving(const std::vector<double>& seconds, double noise, int timings, unsigned seed,
                                       std::vector<int>* counts = nullptr) {
  std::mt19937 random(seed);
  std::normal_distribution<double> normal;
  SuccessiveHalving halving(static_cast<int>(seconds.size()));
  for (int i = 1; i <= timings && !halving.is_over(); ++i) {
    const double progress = 1.0 * i / timings;
    const double disturbance = random() % 20 == 0 ? 3 : 1;
    if (counts != nullptr) ++(*counts)[halving.arm()];
    halving.add(seconds[halving.arm()] * (1 + progress / 2) * disturbance * std::exp(noise * normal(random)), progress);
  }
  return halving.outcome();
}

TEST(SuccessiveHalving, FindsTheFastestAndSpendsLittleOnTheSlow) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::vector<int> counts(6);
    const SuccessiveHalving::Outcome outcome = run_halving({1, 1.3, 0.97, 1.1, 0.9, 1.02}, 0.03, 400, seed, &counts);
    EXPECT_EQ(outcome.winner(), 4);
    EXPECT_NEAR(outcome.gain, 1 / 0.9, 0.03);
    EXPECT_LT(4 * counts[1], counts[4]);
  }
}

TEST(SuccessiveHalving, SeldomTakesNoiseForAWinner) {
  int winners = 0;
  for (unsigned seed = 0; seed < 400; ++seed) winners += run_halving({1, 1, 1, 1}, 0.1, 80, seed).winner() != 0 ? 1 : 0;
  EXPECT_LE(winners, 16);  // The test allows 2.5%, which is 10.
}

TEST(SuccessiveHalving, KeepsTheDefaultWhenItIsFastestOrTimeIsShort) {
  EXPECT_EQ(run_halving({1, 1.2, 1.3}, 0.01, 100, 1).winner(), 0);
  EXPECT_EQ(run_halving({1, 1.2}, 0.01, 100, 1).winner(), 0);
  const SuccessiveHalving::Outcome hasty = run_halving({1, 0.5}, 0.01, SuccessiveHalving::least_timings(2) - 1, 1);
  EXPECT_EQ(hasty.winner(), 0);
  EXPECT_FALSE(hasty.noise);
}

TEST(KernelTable, PredictsOnlyWhatNearShapesAgreeOn) {
  constexpr TensorType kType = TensorType::Q4_K;
  const std::vector<KernelTiming> table = {{{kType, 2048, 512}, 2, 1},   {{kType, 2048, 768}, 2, 1},
                                           {{kType, 2048, 2048}, 2, 0},  {{kType, 2048, 8192}, 2, 3},
                                           {{kType, 4096, 14336}, 2, 3}, {{kType, 2048, 512}, 0, 2}};
  EXPECT_EQ(best_variant(table, {kType, 2048, 2048}, 2), 0);
  EXPECT_EQ(best_variant(table, {kType, 1024, 640}, 2), 1);
  EXPECT_EQ(best_variant(table, {TensorType::Q8_0, 2560, 9728}, 2), 3);
  EXPECT_EQ(best_variant(table, {kType, 2048, 512}, 0), 2);
  EXPECT_EQ(best_variant(table, {kType, 2048, 768}, 0), 0);  // One neighbour is not enough.
  EXPECT_EQ(best_variant(table, {kType, 2048, 512}, 1), 0);
}

}  // namespace
}  // namespace plimsoll
