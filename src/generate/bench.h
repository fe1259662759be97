#pragma once

// Times prefill and decode as llama-bench does: on seeded random tokens, and without sampling.

#include <functional>
#include <vector>

#include "generate/scheduler.h"
#include "plan/prediction.h"

namespace plimsoll {

struct BenchResult {
  std::vector<double> prefill_tps;  ///< One for each repetition; empty for a test that was skipped.
  std::vector<double> decode_tps;
  GenerateProfile profile;  ///< Of each test's middle repetition.
};

enum class BenchEvent { kPrefillStarts, kDecodeStarts, kTimingEnds };

BenchResult bench(Scheduler& scheduler, const Workload& workload, int repetitions,
                  const std::function<void(BenchEvent)>& on_event = {});

}  // namespace plimsoll
