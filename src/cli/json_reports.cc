#include "cli/json_reports.h"

#include "cli/console.h"
#include "cli/text_reports.h"
#include "plimsoll/json.h"

namespace plimsoll {
namespace {

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json as_json(std::span<const Token> tokens) { return std::vector(tokens.begin(), tokens.end()); }

Json as_json(const std::vector<Finding>& findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) {
    list.push_back({{"level", name_of(finding.level)}, {"code", finding.code}, {"detail", finding.detail}});
  }
  return list;
}

Json as_json(const std::optional<Estimate>& estimate) {
  return estimate ? Json{{"value", estimate->value}, {"low", estimate->low}, {"high", estimate->high}} : Json();
}

Json as_json(const Prediction& prediction) {
  const Workload& workload = prediction.workload;
  return {{"prefill_tps", as_json(prediction.prefill_tps)},
          {"decode_tps", as_json(prediction.decode_tps)},
          {"first_token_s", as_json(prediction.first_token_s)},
          {"bottleneck", prediction.bottleneck},
          {"workload",
           {{"prefill_tokens", workload.prefill_tokens},
            {"prefill_depth", workload.prefill_depth},
            {"decode_tokens", workload.decode_tokens},
            {"decode_depth", workload.decode_depth}}}};
}

Json as_json(const MemoryPlan& memory) {
  return {{"weights_bytes", memory.weights_bytes}, {"kv_cache_bytes", memory.kv_cache_bytes},
          {"state_bytes", memory.state_bytes},     {"snapshot_bytes", memory.snapshot_bytes},
          {"scratch_bytes", memory.scratch_bytes}, {"runtime_bytes", memory.runtime_bytes},
          {"peak_bytes", memory.peak_bytes}};
}

Json as_json(const PlannedRun& run) {
  const Plan& plan = run.plan;
  const Choices& choices = plan.program.choices;
  Json device = {{"name", "cpu"}, {"budget_bytes", plan.budget_bytes}};
  Json memory = as_json(plan.memory);
  device.update(memory);
  memory["devices"] = Json::array({device});

  Json placement = Json::array();
  for (const auto& [what, bytes] : parts_of(plan.memory)) {
    if (bytes > 0) placement.push_back({{"device", "cpu"}, {"what", what}, {"bytes", bytes}});
  }
  Json alternatives = Json::array();
  for (const Alternative& other : plan.alternatives) {
    alternatives.push_back({{"context", other.context}, {"peak_bytes", other.peak_bytes}, {"fits", other.fits}});
  }
  return {{"schema_version", Plan::kSchemaVersion},
          {"fits", plan.fits},
          {"engine", "plimsoll"},
          {"mode", "resident"},
          {"budget_bytes", plan.budget_bytes},
          {"context", choices.context},
          {"parallel", choices.parallel},
          {"threads", choices.threads},
          {"weights", "stored"},
          {"kv", name_of(choices.kv)},
          {"chunk", choices.chunk},
          {"isa", run.kernels->name},
          {"memory", memory},
          {"placement", placement},
          {"predicted", plan.predicted ? as_json(*plan.predicted) : Json()},
          {"explanation", as_json(plan.explanation)},
          {"alternatives", alternatives},
          {"command", Json::array()}};
}

void print_with_run(Json json, const PlannedRun& run, const GenerateProfile& profile, const Measured& measured) {
  json["plan"] = as_json(run);
  json["profile"] = profile;
  json["measured"] = {{"load_ms", measured.load_ms},
                      {"prefill_tps", or_null(measured.prefill_tps)},
                      {"decode_tps", or_null(measured.decode_tps)},
                      {"peak_rss_bytes", measured.peak_rss_bytes},
                      {"disk_read_bytes", or_null(measured.disk_read_bytes)}};
  print_json(json);
}

const char* name_of(StopReason reason) {
  switch (reason) {
    case StopReason::kEndOfText: return "eos";
    case StopReason::kStopString: return "stop";
    case StopReason::kLength: return "length";
    case StopReason::kContextFull: return "context";
    case StopReason::kInterrupted: break;
  }
  return "interrupted";
}

}  // namespace

void print_inspection_json(const Inspection& inspection) {
  Json json = inspection.profile;
  json["findings"] = as_json(inspection.findings);
  json["parameter_count"] = inspection.parameter_count;
  json["text_parameter_count"] = inspection.text_parameter_count;
  json["active_parameter_count"] = inspection.active_parameter_count;
  print_json(json);
}

void print_device_json(const Device& device, const KernelSet& kernels, const Observed<double>& bandwidth_gbs) {
  print_json({{"name", device.name},
              {"kind", "cpu"},
              {"memory_bytes", device.memory_bytes},
              {"available_bytes", device.available_bytes},
              {"memory_bandwidth_gbs", bandwidth_gbs},
              {"precision", device.precision},
              {"isa", kernels.name},
              {"physical_cores", device.physical_cores},
              {"logical_cpus", device.logical_cpus},
              {"threads", device.threads},
              {"l2_bytes", device.l2_bytes},
              {"l3_bytes", device.l3_bytes}});
}

void print_plan_json(const PlannedRun& run) { print_json(as_json(run)); }

void print_generation_json(const Generation& generation, std::span<const Token> prompt, const SamplingOptions& sampling,
                           bool has_text, const PlannedRun& run, const Measured& measured) {
  print_with_run({{"text", has_text ? Json(generation.text) : Json()},
                  {"prompt_tokens", as_json(prompt)},
                  {"tokens", generation.tokens},
                  {"stop_reason", name_of(generation.stop_reason)},
                  {"seed", sampling.seed}},
                 run, generation.profile, measured);
}

void print_bench_json(const BenchResult& result, const PlannedRun& run, const Measured& measured) {
  Json json;
  json["samples"] = {{"prefill_tps", result.prefill_tps}, {"decode_tps", result.decode_tps}};
  print_with_run(json, run, result.profile, measured);
}

void print_score_json(const Score& score, std::span<const Token> tokens, const PlannedRun& run,
                      const Measured& measured) {
  print_with_run({{"tokens", as_json(tokens)}, {"logprobs", score.logprobs}, {"perplexity", score.perplexity}}, run,
                 score.profile, measured);
}

void print_tokens_json(std::span<const Token> tokens) { print_json(Json::object({{"tokens", as_json(tokens)}})); }

void print_text_json(std::string_view text) { print_json(Json::object({{"text", text}})); }

void print_error_json(const Error& error) {
  print_json(Json::object({{"error", {{"code", error.code()}, {"message", error.what()}}}}));
}

}  // namespace plimsoll
