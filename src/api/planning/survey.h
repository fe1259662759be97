#pragma once

// The search of `plan`: each model at each precision that it could be had at, on our engine or another.

#include <functional>
#include <span>

#include "api/planning/plan_report.h"
#include "api/planning/variants.h"

namespace plimsoll {

struct SurveyRequest {
  Device device;
  PlanRequest request;
  Workload workload;
  std::string weights = "auto";
  WeightCacheOptions::Use weight_cache = WeightCacheOptions::Use::kAuto;
  std::string kv = "auto";
  std::optional<double> min_tps;
  bool probe_again = false;

  EngineChoice engine;
  bool insists_on_own_engine = false;  ///< Otherwise a model that it cannot run is planned for llama.cpp.
  bool has_idle_gpu = false;
  /// Gives the machines and choices for another engine, with the model at that address.
  std::function<ExternalRequest(ExternalEngine, const ModelAddress&)> external;
};

/// One precision of a model, and what became of it.
struct Candidate {
  Variant variant;
  std::optional<PlanReport> report;  ///< Empty if the variant has an obstacle.
  std::string rejection;             ///< Empty for the one that was chosen.
};

struct Survey {
  PlanReport plan;                    ///< The best, or else the nearest miss.
  std::vector<Candidate> candidates;  ///< Largest first.
  bool has_weights = false;           ///< The plan's weights exist, here or on the hub.
};

/// A model that cannot meet the request, in a comparison with some that can.
struct LeftOut {
  std::string model;
  Error reason;
};

struct Comparison {
  std::vector<Survey> surveys;
  std::vector<LeftOut> left_out;
};

/// Rates that are not known yet are probed, all in one go. If every subject would be left out, throws the first's
/// reason.
Comparison survey(std::span<Subject> subjects, const SurveyRequest& request);

/// The MODEL of the file that survey() would choose in a repository, or among those of its files that are in the cache
/// if there are any. Empty if that is the file that the subject's name gives anyway.
std::string recommended_file(Subject& subject, const SurveyRequest& request);

/// If a smaller precision than the plan's would fit, adds that to the plan's closing error.
void suggest_smaller(Subject& subject, SurveyRequest request, PlanReport& plan);

}  // namespace plimsoll
