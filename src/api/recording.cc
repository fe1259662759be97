#include "api/recording.h"

#include <algorithm>
#include <cmath>

#include "api/planning/plan_report.h"
#include "history/describe.h"
#include "hub/disk.h"

namespace plimsoll {
namespace {

void add_phase_measurements(PhaseRecord& phase, const PhaseProfile& profile, double ms) {
  if (profile.tokens == 0 || ms <= 0) {
    phase = {};
    return;
  }
  const auto seconds = [](const PartProfile& part) { return std::round(part.ms * 1e3) / 1e6; };
  phase.measured_seconds = {{"gemm_attn", seconds(profile.gemm_attn)},       {"gemm_ffn", seconds(profile.gemm_ffn)},
                            {"gemm_lm_head", seconds(profile.gemm_lm_head)}, {"attention", seconds(profile.attention)},
                            {"io_wait", seconds(profile.io_wait)},           {"other", seconds(profile.other)}};
}

ModelShape shape_as_it_runs(const Model& model, const ModelSpec& spec) {
  ModelShape shape{.parameters = spec.parameter_count,
                   .width = spec.width,
                   .layers = spec.layers.size(),
                   .vocabulary = spec.vocabulary};
  try {
    shape = shape_of(sizes_of(model.checkpoint()));
  } catch (const Error&) {  // The engine can run it, and the other figures stay unknown.
  }
  shape.weight_bytes = 0;
  for (const Weight& weight : spec.weights) *shape.weight_bytes += static_cast<int64_t>(weight.parameter_bytes());
  return shape;
}

}  // namespace

RunRecord record_of(const Model& model, const Device& device, const PlannedRun& run) {
  const PlanReport plan = report_of(run);
  const Drafting& draft = run.plan.draft;
  RunRecord record{.machine = machine_key(device),
                   .build = build_key(),
                   .device = device.name,
                   .kernels = run.kernels->name,
                   .hardware = hardware_of(device, plan.threads, run.calibration),
                   .model = recorded_name(model.name()),
                   .fingerprint = run.model.fingerprint,
                   .family = run.model.family,
                   .precision = run.model.precision,
                   .shape = shape_as_it_runs(model, *run.plan.program.spec),
                   .mode = plan.mode,
                   .weights = plan.weights,
                   .kv = plan.kv,
                   .draft = draft.names_model() ? "model" : draft.source,
                   .context = plan.context,
                   .parallel = plan.parallel,
                   .threads = plan.threads,
                   .chunk = run.plan.program.config.chunk,
                   .planned_peak_bytes = plan.memory.peak_bytes};
  if (const Streaming& streaming = run.plan.program.config.streaming; streaming.mode != WeightMode::kResident) {
    record.settings = {{"read_depth", std::to_string(streaming.read_depth)},
                       {"room_bytes", std::to_string(streaming.room_bytes)}};
  }
  if (draft.names_model()) record.settings["draft_model"] = recorded_name(draft.source);
  if (run.plan.predicted) describe_prediction(record, *run.plan.predicted);
  return record;
}

RunRecord record_of(const ModelIdentity& model, const ModelSizes& model_sizes, const Device& device,
                    const ExternalRequest& request, const ExternalPlan& plan, const Workload& ran) {
  RunRecord record{.machine = machine_key(device),
                   .engine = std::string(engine_name(plan.engine)),
                   .device = device.name,
                   .kernels = "cpu",
                   .hardware = hardware_of(device, plan.threads, {}),
                   .model = recorded_name(model.name),
                   .fingerprint = model.fingerprint,
                   .family = model_sizes.architecture,
                   .precision = model.precision,
                   .shape = shape_of(model_sizes),
                   .mode = plan.mode,
                   .kv = plan.kv,
                   .context = plan.context,
                   .parallel = plan.parallel,
                   .threads = plan.threads,
                   .chunk = plan.route.batch,
                   .settings = {{"flash_attention", request.flash_attention ? "on" : "off"}, {"shape", "file"}},
                   .planned_peak_bytes = plan.devices.back().memory.peak_bytes};
  if (!request.gpus.empty()) {
    std::vector<Accelerator> gpus(request.gpus.size());
    std::ranges::transform(request.gpus, gpus.begin(), &GpuBudget::accelerator);
    describe_gpus(record, gpus);
    record.kernels = backend_name(request.gpus[0].backend);
    record.settings["gpu_layers"] = std::to_string(plan.placement_choices.gpu_layers);
    record.settings["cpu_expert_layers"] = std::to_string(plan.placement_choices.cpu_expert_layers);
  }
  if (!request.rpc_hosts.empty()) record.settings["rpc_hosts"] = std::to_string(request.rpc_hosts.size());
  describe_prediction(record, predict_route(model_sizes, plan.route, ran));
  return record;
}

void add_measurements(RunRecord& record, const GenerateProfile& profile) {
  add_phase_measurements(record.prefill, profile.prefill, profile.prefill_ms);
  add_phase_measurements(record.decode, profile.decode, profile.decode_ms);
}

std::string recorded_name(const std::string& model) {
  return is_local_path(model) || model.find("://") != std::string::npos ? without_folders(model) : model;
}

}  // namespace plimsoll
