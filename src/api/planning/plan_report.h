#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/planning/advice.h"
#include "api/planning/planned_run.h"
#include "external/external_plan.h"
#include "plan/ranking.h"

namespace plimsoll {

/// A plan as it is shown and ranked, whichever engine it is for.
struct PlanReport {
  /// For weights that are not all resident.
  struct Streamed {
    Streaming config;
    uint64_t ring_bytes = 0;
    uint64_t pool_bytes = 0;
    uint64_t read_bytes_per_token = 0;
    std::optional<double> disk_read_gbs;
  };

  /// What only our own engine chooses.
  struct Own {
    int chunk = 0;
    int snapshots = 0;  ///< For each sequence.
    int most_sequences = 0;
    std::string isa;
    Drafting draft;
    std::optional<Streamed> streamed;
  };

  ModelIdentity model;
  bool estimated = false;  ///< The headers of the very weights that it is for were not read.
  bool fits = false;
  std::string engine;
  std::string mode;
  std::string weights = "stored";
  bool is_quantized_at_load = false;
  std::string kv;
  uint64_t budget_bytes = 0;
  int context = 0;
  std::optional<int> largest_context;  ///< 0 if none fits.
  int trained_context = 0;             ///< 0 if the model does not say.
  int parallel = 1;
  int threads = 1;
  std::optional<Own> own;

  MemoryPlan memory;
  std::vector<DeviceMemory> devices;
  std::vector<PlacedPart> placement;
  std::optional<Prediction> predicted;
  std::vector<Finding> explanation;
  std::vector<ExternalAlternative> alternatives;
  std::vector<Advice> advice;                ///< Only where a command asks for it.
  std::shared_ptr<const PlanInputs> inputs;  ///< For our own engine.

  // For another engine.
  PlacementChoices placement_choices;
  std::vector<std::string> flags;  ///< Those of ours that give this plan again, each as --name=value.
  EngineCommand command;
  std::vector<EngineCommand> remote_commands;

  bool is_within_budget() const;
  bool is_past_training() const { return trained_context > 0 && context > trained_context; }
  std::optional<double> decode_tps() const;
};

PlanReport report_of(const PlannedRun& run);
PlanReport report_of(const ExternalPlan& plan, const std::string& model_name, const ModelSizes& model_sizes);

ModelIdentity identity_of(const ModelSizes& model_sizes, const std::string& name);
Standing standing_of(const PlanReport& report, bool has_min_tps);

}  // namespace plimsoll
