#pragma once

// Finds what to change for more speed. Each piece of advice is the same plan made again with one flag changed.

#include <string>
#include <vector>

#include "plan/external/external_rules.h"
#include "plan/plan.h"

namespace plimsoll {

struct Advice {
  std::string action;                  ///< "cache keys and values as q8_0"
  std::vector<std::string> arguments;  ///< To add to the command. Empty if it takes another file.
  /// The predicted speed over the present one: of the whole workload, and of each phase that it has.
  double gain = 1;
  std::optional<double> prefill_gain;
  std::optional<double> decode_gain;
  int64_t memory_bytes = 0;  ///< What the peak grows by.
  std::string quality;       ///< What it costs there, in words.
};

/// A plan and its rates, as they are with the stored winners of `tune`.
struct Replanned {
  Plan plan;
  Calibration calibration;
};

/// The largest working set that stays within the plan's peak while the model is not loaded.
uint64_t probe_room(const Plan& plan);
/// Plans `inputs` and predicts `workload` if it fits, probing what is not known within `probe_bytes`. What an `earlier`
/// one has learned is not learned again.
Replanned replan(const PlanInputs& inputs, const Workload& workload, uint64_t probe_bytes,
                 const Replanned* earlier = nullptr);

/// A command that loads the model has promised its peak. One that only plans may probe as the advised plan would.
enum class ProbeWithin { kPeak, kAvailable };

/// The changes that fit and gain at least 3% on the predicted workload, at the same context. Those that only take a
/// flag come first, by their gain. It probes kernels that were never timed.
std::vector<Advice> advise(const PlanInputs& inputs, int context, const Workload& workload,
                           ProbeWithin within = ProbeWithin::kPeak);
/// The same for another engine. A pure function.
std::vector<Advice> advise(const ModelSizes& model, ExternalRequest request);

}  // namespace plimsoll
