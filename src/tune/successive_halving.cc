#include "tune/successive_halving.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/median.h"

namespace plimsoll {
namespace {

constexpr size_t kLeastFinalRounds = 3;
/// Past these, more rounds would only find differences too small to matter.
constexpr size_t kMostRounds = 2000;
constexpr double kLeastNoise = 0.005;

/// Of two arms there is only the last rung.
int halvings_for(int arms) { return arms <= 2 ? 0 : static_cast<int>(std::bit_width(static_cast<unsigned>(arms - 1))); }

/// The 97.5th percentile of Student's t, by its series in 1 / freedom. It is within 3% from two degrees of freedom up.
double student_limit(double freedom) {
  return 1.96 + 2.372 / freedom + 2.823 / std::pow(freedom, 2) + 2.556 / std::pow(freedom, 3);
}

}  // namespace

SuccessiveHalving::SuccessiveHalving(int arms) : running_(arms), times_(arms), halvings_(halvings_for(arms)) {
  std::iota(running_.begin(), running_.end(), 0);
}

int SuccessiveHalving::least_timings(int arms) {
  int timings = 2 * kLeastFinalRounds;
  for (int rung = halvings_for(arms); rung > 0; --rung, arms = (arms + 1) / 2) timings += arms;
  return timings;
}

bool SuccessiveHalving::is_decided() const {
  return is_over() || (rung_ == halvings_ && times_[0].size() >= kLeastFinalRounds);
}

void SuccessiveHalving::add(double seconds, double progress) {
  ++timings_;
  std::vector<double>& own = times_[arm()];
  own.push_back(std::log(seconds));
  if (++turn_ < running_.size()) return;
  turn_ = 0;
  const bool is_full = own.size() >= kMostRounds;
  if (rung_ == halvings_) {
    if (is_full) running_.clear();
  } else if (is_full || progress >= (rung_ + 1.0) / (halvings_ + 2)) {  // The last rung has two shares.
    halve();
  }
  std::shuffle(running_.begin(), running_.end(), random_);
}

void SuccessiveHalving::halve() {
  const size_t rounds = times_[running_[0]].size();
  std::vector<double> round_medians(rounds);
  for (size_t round = 0; round < rounds; ++round) {
    std::vector<double> times(running_.size());
    std::ranges::transform(running_, times.begin(), [&](int arm) { return times_[arm][round]; });
    round_medians[round] = median(times);
  }
  std::vector<double> slowness(times_.size());
  for (const int arm : running_) {
    std::ranges::transform(times_[arm], round_medians, times_[arm].begin(), std::minus());
    slowness[arm] = median(times_[arm]);
  }
  std::ranges::sort(running_, {}, [&](int arm) { return std::pair(slowness[arm], arm); });
  running_.resize((running_.size() + 1) / 2);
  for (std::vector<double>& times : times_) times.clear();
  if (++rung_ == halvings_ && running_[0] != 0) running_.push_back(0);
}

SuccessiveHalving::Outcome SuccessiveHalving::outcome() const {
  Outcome outcome{.timings = timings_};
  if (rung_ < halvings_) return outcome;
  const auto challenger =
      std::find_if(times_.begin() + 1, times_.end(), [](const auto& rounds) { return !rounds.empty(); });
  if (challenger == times_.end() || times_[0].empty()) return outcome;
  outcome.challenger = static_cast<int>(challenger - times_.begin());

  // Yuen's test on the paired rounds: a fifth at each end is trimmed, so that a disturbed round decides nothing.
  std::vector<double> leads(std::min(times_[0].size(), challenger->size()));
  for (size_t round = 0; round < leads.size(); ++round) leads[round] = times_[0][round] - (*challenger)[round];
  std::ranges::sort(leads);
  const std::ptrdiff_t cut = std::ssize(leads) / 5;
  const auto kept = static_cast<double>(std::ssize(leads) - 2 * cut);
  outcome.gain = std::exp(std::accumulate(leads.begin() + cut, leads.end() - cut, 0.0) / kept);
  if (leads.size() < kLeastFinalRounds) return outcome;
  const double lowest = leads[cut];
  const double highest = leads[leads.size() - 1 - cut];
  for (double& lead : leads) lead = std::clamp(lead, lowest, highest);
  const double mean = std::accumulate(leads.begin(), leads.end(), 0.0) / static_cast<double>(leads.size());
  double squares = 0;
  for (const double lead : leads) squares += (lead - mean) * (lead - mean);
  outcome.noise = std::max(kLeastNoise, std::expm1(student_limit(kept - 1) * std::sqrt(squares / kept / (kept - 1))));
  return outcome;
}

}  // namespace plimsoll
