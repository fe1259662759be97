#pragma once

#include "api/model.h"
#include "plan/plan.h"

namespace plimsoll {

/// What the texts of a run take besides its tokens.
enum class TextUse {
  kOnePrompt,  ///< Tokenized before the weights are loaded.
  kChat,       ///< Rendered and tokenized again for each turn, beside the weights.
};

struct PlanningOptions {
  TextUse text_use = TextUse::kOnePrompt;
  bool probe_again = false;
};

/// A model's plan on this machine, and the measured rates behind its prediction.
struct PlannedRun {
  Plan plan;
  const KernelSet* kernels = nullptr;
  Calibration calibration;

  /// Sets plan.predicted. The plan must fit.
  void predict_for(const Workload& workload);
};

/// Plans the memory and, if it fits, probes whatever rates are not known yet, within that memory.
PlannedRun plan_run(const Model& model, const Device& device, const PlanRequest& request, const Workload& workload,
                    const PlanningOptions& options = {});

/// The longest conversation, as the template writes it, that a chat's plan has room for.
uint64_t chat_text_limit(int context);
/// What a template may use to write a text of that length.
uint64_t template_memory_limit(uint64_t text_bytes);

}  // namespace plimsoll
