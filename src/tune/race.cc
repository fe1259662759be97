#include "tune/race.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/median.h"

namespace plimsoll {
namespace {

constexpr size_t kLeastFinalLaps = 3;
/// Past these, more laps would only find differences too small to matter.
constexpr size_t kMostLaps = 2000;
constexpr double kLeastNoise = 0.005;

/// Of two arms there is only the last round.
int halvings_for(int arms) { return arms <= 2 ? 0 : static_cast<int>(std::bit_width(static_cast<unsigned>(arms - 1))); }

/// The 97.5th percentile of Student's t, by its series in 1 / freedom. It is within 3% from two degrees of freedom up.
double student_limit(double freedom) {
  return 1.96 + 2.372 / freedom + 2.823 / std::pow(freedom, 2) + 2.556 / std::pow(freedom, 3);
}

}  // namespace

Race::Race(int arms) : running_(arms), laps_(arms), halvings_(halvings_for(arms)) {
  std::iota(running_.begin(), running_.end(), 0);
}

int Race::least_timings(int arms) {
  int timings = 2 * kLeastFinalLaps;
  for (int round = halvings_for(arms); round > 0; --round, arms = (arms + 1) / 2) timings += arms;
  return timings;
}

bool Race::is_decided() const { return is_over() || (round_ == halvings_ && laps_[0].size() >= kLeastFinalLaps); }

void Race::add(double seconds, double progress) {
  ++timings_;
  std::vector<double>& own = laps_[arm()];
  own.push_back(std::log(seconds));
  if (++turn_ < running_.size()) return;
  turn_ = 0;
  const bool is_full = own.size() >= kMostLaps;
  if (round_ == halvings_) {
    if (is_full) running_.clear();
  } else if (is_full || progress >= (round_ + 1.0) / (halvings_ + 2)) {  // The last round has two shares.
    halve();
  }
  std::shuffle(running_.begin(), running_.end(), random_);
}

void Race::halve() {
  const size_t laps = laps_[running_[0]].size();
  std::vector<double> lap_middles(laps);
  for (size_t lap = 0; lap < laps; ++lap) {
    std::vector<double> times(running_.size());
    std::ranges::transform(running_, times.begin(), [&](int arm) { return laps_[arm][lap]; });
    lap_middles[lap] = median(times);
  }
  std::vector<double> slowness(laps_.size());
  for (const int arm : running_) {
    std::ranges::transform(laps_[arm], lap_middles, laps_[arm].begin(), std::minus());
    slowness[arm] = median(laps_[arm]);
  }
  std::ranges::sort(running_, {}, [&](int arm) { return std::pair(slowness[arm], arm); });
  running_.resize((running_.size() + 1) / 2);
  for (std::vector<double>& times : laps_) times.clear();
  if (++round_ == halvings_ && running_[0] != 0) running_.push_back(0);
}

Race::Outcome Race::outcome() const {
  Outcome outcome{.timings = timings_};
  if (round_ < halvings_) return outcome;
  const auto challenger = std::find_if(laps_.begin() + 1, laps_.end(), [](const auto& laps) { return !laps.empty(); });
  if (challenger == laps_.end() || laps_[0].empty()) return outcome;
  outcome.challenger = static_cast<int>(challenger - laps_.begin());

  // Yuen's test on the paired laps: a fifth at each end is trimmed, so that a disturbed lap decides nothing.
  std::vector<double> leads(std::min(laps_[0].size(), challenger->size()));
  for (size_t lap = 0; lap < leads.size(); ++lap) leads[lap] = laps_[0][lap] - (*challenger)[lap];
  std::ranges::sort(leads);
  const std::ptrdiff_t cut = std::ssize(leads) / 5;
  const auto kept = static_cast<double>(std::ssize(leads) - 2 * cut);
  outcome.gain = std::exp(std::accumulate(leads.begin() + cut, leads.end() - cut, 0.0) / kept);
  if (leads.size() < kLeastFinalLaps) return outcome;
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
