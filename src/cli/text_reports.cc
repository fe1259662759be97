#include "cli/text_reports.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/units.h"

namespace plimsoll {
namespace {

std::string row(std::string_view label, std::string_view value, int label_width = 11) {
  return fmt::format("{:{}}{}\n", label, label_width, value);
}

std::string rate(double tokens_per_second) {
  return fmt::format("{:.{}f}", tokens_per_second, tokens_per_second < 100 ? 1 : 0);
}

template <class Format>
std::string describe(const Observed<uint64_t>& value, Format format) {
  return value.has_value() ? format(value.value()) : "unknown: " + value.reason();
}

/// The type that holds most of the weights' bytes.
std::string_view main_type(const ModelSpec& spec) {
  std::map<TensorType, uint64_t> bytes;
  for (const Weight& weight : spec.weights) bytes[weight.shape.type] += weight.parameter_bytes();
  return type_info(std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first).name;
}

std::string model_and_choices(const Model& model, const PlannedRun& run) {
  const ModelSpec& spec = *model.spec();
  const Choices& choices = run.plan.program.choices;
  const std::string sequences = choices.parallel > 1 ? fmt::format(" x {} sequences", choices.parallel) : "";
  return row("model", fmt::format("{} ({}, {} parameters, {})", printable(model.name(), 400), spec.family,
                                  format_count(spec.parameter_count), main_type(spec))) +
         row("plan",
             fmt::format("all weights resident, context {}{}, {} cache, {} thread{}, {}", choices.context, sequences,
                         name_of(choices.kv), choices.threads, choices.threads == 1 ? "" : "s", run.kernels->name));
}

std::string speed_rows(const Prediction& predicted) {
  const auto range = [](const Estimate& speed) {
    return fmt::format("{} tokens/s ({} to {})", rate(speed.value), rate(speed.low), rate(speed.high));
  };
  const auto after = [](int depth) { return depth == 0 ? "" : fmt::format(" after {}", depth); };
  const Workload& workload = predicted.workload;
  std::string text;
  if (predicted.prefill_tps) {
    text += row("prefill",
                fmt::format("{}: {:.2f} s for {} tokens{}", range(*predicted.prefill_tps),
                            predicted.first_token_s->value, workload.prefill_tokens, after(workload.prefill_depth)));
  }
  if (predicted.decode_tps) text += row("decode", range(*predicted.decode_tps) + after(workload.decode_depth));
  return text;
}

std::string finding_row(const Finding& finding) {
  return row(finding.level == Finding::Level::kInfo ? "note" : name_of(finding.level), finding.detail);
}

}  // namespace

const char* name_of(Finding::Level level) {
  return level == Finding::Level::kInfo ? "info" : level == Finding::Level::kWarning ? "warning" : "error";
}

const char* name_of(KvType type) { return type == KvType::kF32 ? "f32" : "f16"; }

std::array<std::pair<const char*, uint64_t>, 6> parts_of(const MemoryPlan& memory) {
  return {{{"weights", memory.weights_bytes},
           {"kv_cache", memory.kv_cache_bytes},
           {"state", memory.state_bytes},
           {"snapshots", memory.snapshot_bytes},
           {"scratch", memory.scratch_bytes},
           {"runtime", memory.runtime_bytes}}};
}

std::string token_line(std::span<const Token> tokens) { return fmt::format("{}\n", fmt::join(tokens, " ")); }

std::string inspection_report(const Inspection& inspection) {
  const ModelResourceProfile& profile = inspection.profile;
  std::string text;
  const auto add = [&](std::string_view label, std::string_view value) { text += row(label, value, 20); };
  const auto add_bytes = [&](std::string_view label, const Observed<uint64_t>& bytes) {
    add(label, describe(bytes, format_bytes));
  };
  add("model", printable(profile.path, 400));
  add("format", fmt::format("{}, {} tensors in {} file(s)",
                            profile.artifact_format == ArtifactFormat::kGguf ? "GGUF" : "safetensors",
                            *profile.tensor_count, *profile.checkpoint_shards));
  add("architecture", printable(profile.architecture.value_or("unknown")));
  add("parameters", describe(inspection.parameter_count, format_count));
  if (inspection.active_parameter_count != inspection.parameter_count) {
    add("  for each token", describe(inspection.active_parameter_count, format_count));
  }
  add_bytes("stored", profile.stored_tensor_bytes);
  add_bytes("  largest tensor", profile.largest_stored_tensor_bytes);
  add_bytes("in memory", profile.materialized_parameter_bytes);
  if (profile.materialized_parameter_bytes.has_value()) {
    add_bytes("  outside layers", profile.pinned_parameter_bytes);
    add_bytes("  largest layer", profile.largest_execution_group_bytes);
    add_bytes("  two neighbours", profile.largest_adjacent_execution_groups_bytes);
    if (profile.expert_parameter_bytes.value() > 0) add_bytes("  routed experts", profile.expert_parameter_bytes);
    if (profile.lookup_table_bytes.value() > 0) add_bytes("  look-up tables", profile.lookup_table_bytes);
  }
  for (const Finding& finding : inspection.findings) add(name_of(finding.level), finding.detail);
  return text;
}

std::string device_report(const Device& device, const KernelSet& kernels, const Observed<double>& bandwidth_gbs) {
  return row("cpu", device.name) + row("kernels", kernels.name) +
         row("cores", fmt::format("{} physical, {} logical", device.physical_cores, device.logical_cpus)) +
         row("threads", fmt::format("{}: {}", device.threads, device.threads_reason)) +
         row("L2 cache", describe(device.l2_bytes, format_bytes)) +
         row("L3 cache", describe(device.l3_bytes, format_bytes)) + row("memory", format_bytes(device.memory_bytes)) +
         row("available", fmt::format("{} ({})", format_bytes(device.available_bytes), device.available_source)) +
         row("bandwidth", bandwidth_gbs.has_value()
                              ? fmt::format("{:.1f} GB/s ({})", bandwidth_gbs.value(), bandwidth_gbs.source())
                              : "unknown: " + bandwidth_gbs.reason());
}

std::string plan_summary(const Model& model, const PlannedRun& run) {
  const Plan& plan = run.plan;
  std::vector<std::string> parts;
  for (const auto& [what, bytes] : parts_of(plan.memory)) {
    if (bytes > 0) parts.push_back(fmt::format("{} {}", what, format_bytes(bytes)));
  }
  std::string text = model_and_choices(model, run) +
                     row("memory", fmt::format("{} of {}: {}", format_bytes(plan.memory.peak_bytes),
                                               format_bytes(plan.budget_bytes), fmt::join(parts, ", "))) +
                     speed_rows(*plan.predicted);
  for (const Finding& finding : plan.explanation) {
    if (finding.level != Finding::Level::kInfo || finding.code == "context") text += finding_row(finding);
  }
  return text + "\n";
}

std::string plan_report(const Model& model, const PlannedRun& run) {
  const Plan& plan = run.plan;
  std::string text = model_and_choices(model, run) +
                     row("memory", fmt::format("{} {} the budget of {}", format_bytes(plan.memory.peak_bytes),
                                               plan.fits ? "fits" : "does not fit", format_bytes(plan.budget_bytes)));
  for (const auto& [what, bytes] : parts_of(plan.memory)) {
    if (bytes > 0) text += row("", fmt::format("{:10}{:>10}", what, format_bytes(bytes)));
  }
  if (plan.predicted) text += speed_rows(*plan.predicted) + row("bottleneck", plan.predicted->bottleneck);
  for (const Alternative& other : plan.alternatives) {
    text += row(&other == plan.alternatives.data() ? "instead" : "",
                fmt::format("--ctx {:<7}{:>11}  {}", other.context, format_bytes(other.peak_bytes),
                            other.fits ? "fits" : "does not fit"));
  }
  for (const Finding& finding : plan.explanation) {
    if (finding.level != Finding::Level::kError) text += finding_row(finding);
  }
  return text;
}

std::string predicted_beside_measured(const Plan& plan, const Measured& measured) {
  const auto speeds = [](const std::optional<Estimate>& predicted, const std::optional<double>& actual) {
    return predicted && actual ? fmt::format("{} / {} tokens/s", rate(predicted->value), rate(*actual)) : "not run";
  };
  return fmt::format("predicted / measured: prefill {}, decode {}, peak memory {} / {}\n",
                     speeds(plan.predicted->prefill_tps, measured.prefill_tps),
                     speeds(plan.predicted->decode_tps, measured.decode_tps), format_bytes(plan.memory.peak_bytes),
                     format_bytes(measured.peak_rss_bytes));
}

}  // namespace plimsoll
