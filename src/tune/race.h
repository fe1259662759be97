#pragma once

#include <optional>
#include <random>
#include <vector>

namespace plimsoll {

/// Successive halving. The arms take turns in shuffled laps, so that a change in the machine's load hits them alike,
/// and after each round the slower half is dropped. The last one then meets the default, arm 0, in laps of their own,
/// since the laps that picked it flatter it.
class Race {
 public:
  struct Outcome {
    int challenger = 0;  ///< 0 if the default was never beaten.
    double gain = 1;     ///< The challenger's speed over the default's, in the last round.
    /// How large a gain the noise of those laps could give, as a share. Empty if they were too few to say.
    std::optional<double> noise;
    int timings = 0;

    int winner() const { return noise && gain > 1 + *noise ? challenger : 0; }
  };

  explicit Race(int arms);
  /// The fewest timings that can give a winner.
  static int least_timings(int arms);

  bool is_over() const { return running_.size() < 2; }
  bool is_decided() const;
  /// The arm to time next, until the race is over.
  int arm() const { return running_[turn_]; }
  /// Takes that arm's time. `progress` is the share of the race's allowance that is used up.
  void add(double seconds, double progress);
  Outcome outcome() const;

 private:
  void halve();

  std::vector<int> running_;
  std::vector<std::vector<double>> laps_;  ///< For each arm, the logarithms of its times in this round.
  size_t turn_ = 0;
  int round_ = 0;
  int halvings_;
  int timings_ = 0;
  std::minstd_rand random_{1};
};

}  // namespace plimsoll
