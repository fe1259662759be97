#pragma once

// A Session is a loaded model: its Engine, and the Scheduler that all its work goes through.

#include <optional>

#include "api/measured.h"
#include "api/options/run_options.h"
#include "api/planning/planned_run.h"
#include "generate/generation.h"

namespace plimsoll {

/// A model's weights in memory, with the scheduler that all its work goes through.
class Session {
 public:
  /// Downloads the weights if need be, and loads them. `model` must outlive the session. Throws kDoesNotFit if the
  /// plan does not.
  Session(Model& model, const PlannedRun& run, const ProgressListener& progress = {});

  /// To observe it, or to time its kernels.
  Engine& engine() { return *engine_; }
  Scheduler& scheduler() { return *scheduler_; }
  double load_ms() const { return load_ms_; }

 private:
  std::optional<CachedWeights> cached_;
  std::optional<Engine> engine_;
  std::optional<Scheduler> scheduler_;
  double load_ms_ = 0;
};

}  // namespace plimsoll
