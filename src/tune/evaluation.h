#pragma once

// Measures how well the history's runs are predicted by a fit that has not seen their model.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "history/history.h"
#include "plan/prediction.h"
#include "plan/regression.h"

namespace plimsoll {

/// One phase of one run, in tokens a second.
struct HeldOutRun {
  /// With the engine and, for ours, the instruction set and threads: whatever has a fit of its own.
  std::string device;
  std::string model;
  bool is_prefill = false;
  int tokens = 0;
  int depth = 0;
  double measured = 0;
  Estimate predicted;
  double cost_model = 0;
  std::optional<double> roofline;
  std::optional<Estimate> shown;  ///< By its plan, from the runs before it.
};

/// Errors are medians, as shares of the measurement. One that no run has is empty.
struct HeldOutErrors {
  int runs = 0;
  std::optional<double> learned;
  std::optional<double> coverage;
  std::optional<double> shown;
  std::optional<double> shown_coverage;
  std::optional<double> cost_model;
  std::optional<double> roofline;
};

/// What a device's fit to all its runs has chosen, with the reaches that hold nine in ten of them.
struct FittedScales {
  std::string device;
  bool is_prefill = false;
  Prior prior;
};

struct Evaluation {
  std::vector<HeldOutRun> runs;
  std::vector<FittedScales> fits;
  int64_t recorded = 0;  ///< All the history's runs, with those that plans do not learn from.
};

/// Over the runs that plans learn from. Throws kFailed if the history cannot be read.
Evaluation evaluate_history(History& history);
HeldOutErrors errors_of(std::span<const HeldOutRun* const> runs);

}  // namespace plimsoll
