#pragma once

#include <optional>
#include <random>
#include <vector>

namespace plimsoll {

/// SuccessiveHalving finds the fastest of several arms. They take turns in shuffled rounds, so that a change in the
/// machine's load hits them alike, and after each rung of rounds the slower half is dropped. The last one then meets
/// the default, arm 0, in a rung of their own, since the rounds that picked it flatter it.
class SuccessiveHalving {
 public:
  struct Outcome {
    int challenger = 0;  ///< 0 if the default was never beaten.
    double gain = 1;     ///< The challenger's speed over the default's, in the last rung.
    /// How large a gain the noise of those rounds could give, as a share. Empty if they were too few to say.
    std::optional<double> noise;
    int timings = 0;

    int winner() const { return noise && gain > 1 + *noise ? challenger : 0; }
  };

  explicit SuccessiveHalving(int arms);
  /// The fewest timings that can give a winner.
  static int least_timings(int arms);

  bool is_over() const { return running_.size() < 2; }
  bool is_decided() const;
  /// The arm to time next, until the search is over.
  int arm() const { return running_[turn_]; }
  /// Takes that arm's time. `progress` is the share of the search's allowance that is used up.
  void add(double seconds, double progress);
  Outcome outcome() const;

 private:
  void halve();

  std::vector<int> running_;
  std::vector<std::vector<double>> times_;  ///< For each arm, the logarithms of its times in this rung.
  size_t turn_ = 0;
  int rung_ = 0;
  int halvings_;
  int timings_ = 0;
  std::minstd_rand random_{1};
};

}  // namespace plimsoll
