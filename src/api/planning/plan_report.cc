#include "api/planning/plan_report.h"

#include <algorithm>

#include "model/quantized_spec.h"

#include "plan/disk_time.h"

namespace plimsoll {

bool PlanReport::is_within_budget() const {
  return std::ranges::all_of(devices, [](const DeviceMemory& on) { return on.memory.peak_bytes <= on.budget_bytes; });
}

std::optional<double> PlanReport::decode_tps() const {
  return predicted && predicted->decode_tps ? std::optional(predicted->decode_tps->value) : std::nullopt;
}

PlanReport report_of(const PlannedRun& run) {
  const Plan& plan = run.plan;
  const RunConfig& config = plan.program.config;
  PlanReport report{.model = run.model,
                    .fits = plan.fits,
                    .engine = "plimsoll",
                    .mode = name_of(config.streaming.mode),
                    .weights = run.weights,
                    .is_quantized_at_load = is_quantized_at_load(*plan.program.spec),
                    .kv = name_of(config.kv),
                    .budget_bytes = plan.budget_bytes,
                    .context = config.context,
                    .largest_context = plan.largest_context,
                    .trained_context = plan.program.spec->trained_context,
                    .parallel = config.parallel,
                    .threads = config.threads,
                    .memory = plan.memory,
                    .predicted = plan.predicted,
                    .explanation = plan.explanation};
  report.own = {config.chunk, config.snapshots / config.parallel, plan.most_sequences, run.kernels->name, plan.draft};
  report.inputs = plan.inputs;
  report.devices.push_back({"cpu", plan.budget_bytes, plan.memory});
  for (const auto& [what, bytes] : plan.memory.parts()) {
    if (bytes > 0) report.placement.push_back({"cpu", what, bytes});
  }
  if (config.streaming.mode != WeightMode::kResident) {
    const WeightPlacement& placed = plan.program.host_layout().placement;
    report.own->streamed = {config.streaming, placed.stream_ring.bytes() + placed.expert_ring.bytes(),
                            placed.pool_bytes, disk_bytes_per_token(plan.program), plan.disk_read_gbs};
    for (const auto& [what, bytes] : {std::pair("streamed_weights", placed.streamed_bytes),
                                      {"experts", placed.expert_bytes - placed.pool_bytes},
                                      {"tables", placed.table_bytes}}) {
      if (bytes > 0) report.placement.push_back({"disk", what, bytes});
    }
  }
  for (const Alternative& other : plan.alternatives) {
    report.alternatives.push_back({other.config.context, report.kv, name_of(other.config.streaming.mode), other.fits,
                                   other.peak_bytes, other.decode_tps, other.first_token_s});
  }
  return report;
}

PlanReport report_of(const ExternalPlan& plan, const std::string& model_name, const ModelSizes& model_sizes) {
  PlanReport report{.model = identity_of(model_sizes, model_name),
                    .estimated = model_sizes.estimated,
                    .fits = plan.fits,
                    .engine = std::string(engine_name(plan.engine)),
                    .mode = plan.mode,
                    .kv = plan.kv,
                    .budget_bytes = plan.budget_bytes,
                    .context = plan.context,
                    .trained_context = model_sizes.trained_context,
                    .parallel = plan.parallel,
                    .threads = plan.threads,
                    .memory = plan.memory,
                    .devices = plan.devices,
                    .placement = plan.placement,
                    .predicted = plan.predicted,
                    .explanation = plan.explanation,
                    .alternatives = plan.alternatives,
                    .placement_choices = plan.placement_choices,
                    .command = plan.command,
                    .remote_commands = plan.remote_commands};
  return report;
}

ModelIdentity identity_of(const ModelSizes& model_sizes, const std::string& name) {
  std::map<std::string, uint64_t> parameters;
  for (const ModelPart& part : model_sizes.parts) {
    if (part.place == ModelPart::Place::kLayer || part.place == ModelPart::Place::kExperts) {
      parameters[part.storage] += part.amount.parameters;
    }
  }
  const Amount text = model_sizes.text();
  return {name, model_sizes.family.empty() ? model_sizes.architecture : model_sizes.family, text.parameters,
          main_precision(parameters),
          8 * static_cast<double>(text.bytes) / static_cast<double>(std::max<uint64_t>(1, text.parameters))};
}

Standing standing_of(const PlanReport& report, bool has_min_tps) {
  return {.fits = report.fits,
          .is_within_budget = report.is_within_budget(),
          .peak_bytes = report.memory.peak_bytes,
          .context = report.context,
          .bits = report.model.bits,
          .is_offloaded = !has_min_tps && report.mode == "offload",
          .decode_tps = report.decode_tps(),
          .parameters = report.model.parameters,
          .has_coarse_cache = report.kv == kCacheQ4.name,
          .is_slow = !has_min_tps && report.decode_tps().value_or(kComfortableTps) < kComfortableTps,
          .is_streamed = report.own && report.own->streamed};
}

}  // namespace plimsoll
