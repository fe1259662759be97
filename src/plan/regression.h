#pragma once

// Learns what a cost model misses. A time is a sum of parts, and each feature of a part multiplies it by a learned
// factor: Bayesian regression on the logarithms, with Student's t for the noise, so a disturbed run counts for little.

#include <map>
#include <span>
#include <string>
#include <vector>

namespace plimsoll {

struct TimedPart {
  double seconds = 0;
  std::vector<std::string> features;  ///< Each is "kind/name".
};
using Timing = std::vector<TimedPart>;

struct Sample {
  Timing timing;
  double measured_seconds = 0;
  std::string group;    ///< Its model. A group's samples are held out together, to learn the error on a new one.
  bool is_old = false;  ///< From before a drift. It counts only as far as it helps to predict the others.
};

struct Prior {
  /// The spread of a factor's logarithm, for each kind of feature; of a run, as "noise"; and of an old run, as "old".
  std::map<std::string, double, std::less<>> scales;
  /// How many spreads either side hold nine in ten held-out runs: before any sample, and with a few.
  double reach = 0;
  double informed_reach = 0;
  double lean = 0;  ///< How many spreads the first of those is off centre, towards the slow side.
};

/// How much a feature multiplies a predicted speed.
struct Move {
  std::string feature;
  double factor = 1;
};

struct Corrected {
  std::vector<double> seconds;  ///< Of each part.
  double total = 0;
  double spread = 0;    ///< Of the total's logarithm. It grows with the share of time that has unseen features.
  double shortest = 0;  ///< The ends of its 90% interval.
  double longest = 0;
  bool is_interval_fitted = false;  ///< To these samples' held-out errors. If not, its reach is the prior's.
  std::vector<Move> moves;
};

class Regression {
 public:
  Regression() = default;
  /// Starts from `prior`, and changes its scales as far as that predicts held-out samples better. Takes time in the
  /// cube of the number of features and of the largest group.
  explicit Regression(Prior prior, std::span<const Sample> samples = {});

  Corrected correct(const Timing& timing, const std::string& group) const;

  const Prior& prior() const { return prior_; }
  /// Without the old ones.
  int samples() const { return samples_; }

 private:
  class Fit;

  Prior prior_;
  double first_noise_variance_ = 0;  ///< From before the fit changed the scales of `prior_`.
  int samples_ = 0;
  std::map<std::string, size_t> columns_;
  std::vector<double> weights_;
  std::vector<double> covariance_;
  std::vector<std::string> groups_;
  double known_reach_ = 0;  ///< For a group that has samples, and for a new one. 0 if too few were held out to tell.
  double new_reach_ = 0;
};

}  // namespace plimsoll
