#include "cli/engine_run.h"

#include <nlohmann/json.hpp>

#include "base/units.h"
#include "cli/console.h"
#include "cli/engine_launch.h"
#include "cli/input.h"
#include "cli/json_values.h"
#include "cli/model_choice.h"
#include "cli/plan_json.h"
#include "cli/run_recorder.h"
#include "cli/setup.h"
#include "cli/text_reports.h"
#include "text/generation_defaults.h"

namespace plimsoll {
namespace {

void check_engine_flags(const Arguments& arguments, ExternalEngine engine, bool is_chat) {
  const auto refuse = [&](bool is_given, const char* what) {
    if (is_given) fail(ErrorKind::kUsage, "usage", "`run` on {} cannot take {}; drop it", engine_name(engine), what);
  };
  refuse(arguments.tokens.has_value(), "--tokens");
  refuse(is_chat && (arguments.json || arguments.raw || has_input(arguments)), "--json, --raw or a prompt in a chat");
  if (engine == ExternalEngine::kLlamaCpp) {
    refuse(arguments.thinking.has_value(), "--think");
    // Its chat counts the user's tokens against the limit, and feeds a stop string back to the model.
    refuse(is_chat && (arguments.max_tokens || !arguments.stop_strings.empty()), "-n or --stop in a chat");
    return;
  }
  refuse(arguments.raw, "--raw");
  refuse(arguments.repeat_window.value_or(0) > 0, "--repeat-window");
  refuse(arguments.engine.nodes.value_or(1) > 1, "--nodes, whose commands `plan --emit` prints");
  refuse(arguments.engine.emit, "--emit, which `plan` takes for its server");
  if (is_chat) fail(ErrorKind::kUsage, "usage", "`run` on vllm does not chat; give a prompt with -p TEXT");
}

/// The engines read generation_config.json and a GGUF header themselves, but know nothing of Ollama's parameters.
Arguments with_modelfile(Arguments arguments, const Checkpoint& checkpoint, bool is_chat) {
  if (!checkpoint.metadata.contains(kOllamaParametersKey)) return arguments;
  const GenerationDefaults stated = read_generation_defaults(checkpoint, nullptr);
  stated.refuse_unsupported();
  const auto fill = [](auto& flag, const auto& value) {
    if (!flag) flag = value;
  };
  fill(arguments.temperature, stated.temperature);
  fill(arguments.top_k, stated.top_k);
  fill(arguments.top_p, stated.top_p);
  fill(arguments.min_p, stated.min_p);
  fill(arguments.repeat_penalty, stated.repeat_penalty);
  fill(arguments.repeat_window, stated.repeat_window);
  fill(arguments.presence_penalty, stated.presence_penalty);
  fill(arguments.frequency_penalty, stated.frequency_penalty);
  fill(arguments.seed, stated.seed);
  if (is_chat) return arguments;  // See check_engine_flags.
  fill(arguments.max_tokens, stated.max_tokens);
  if (arguments.stop_strings.empty()) arguments.stop_strings = stated.stop_strings;
  return arguments;
}

void print_engine_answer_json(const EngineAnswer& answer, const PlanReport& plan) {
  print_json({{"text", answer.text},
              {"prompt_tokens", nullptr},
              {"tokens", nullptr},
              {"stop_reason", or_null(answer.stop_reason)},
              {"plan", plan_json(plan)},
              {"profile", nullptr},
              {"measured",
               {{"load_ms", or_null(answer.load_ms)},
                {"prefill_tps", or_null(answer.prefill_tps)},
                {"decode_tps", or_null(answer.decode_tps)},
                {"peak_rss_bytes", or_null(answer.peak_rss_bytes)},
                {"disk_read_bytes", nullptr}}}});
}

std::string engine_ending(const EngineAnswer& answer, const PlanReport& plan) {
  if (!answer.peak_rss_bytes) return "";
  const Prediction predicted = plan.predicted.value_or(Prediction{});
  const auto speeds = [](const char* phase, const std::optional<Estimate>& expected, std::optional<double> actual) {
    if (!actual) return std::string();
    return fmt::format("{} {} / {} tokens/s, ", phase, expected ? format_speed(expected->value) : "unknown",
                       format_speed(*actual));
  };
  return fmt::format("predicted / measured: {}{}the host's peak memory {} / {}\n",
                     speeds("prefill", predicted.prefill_tps, answer.prefill_tps),
                     speeds("decode", predicted.decode_tps, answer.decode_tps),
                     format_bytes(plan.devices.back().memory.peak_bytes), format_bytes(*answer.peak_rss_bytes));
}

/// Only llama.cpp's single answers come with their speeds.
void keep_engine_run(const EngineAnswer& answer, const EnginePlan& planned, ModelLocation& location) {
  const Workload ran{answer.prefill_tps ? answer.prefill_tokens : 0, 0, answer.decode_tps ? answer.decode_tokens : 0,
                     answer.prefill_tokens};
  if (ran.prefill_tokens + ran.decode_tokens == 0) return;
  RunRecord record;
  try {
    record = record_of(planned.report.model, sizes_of(location.open_headers()), detect_device(), planned.request,
                       planned.plan, ran);
  } catch (const Error& error) {
    return print_note(fmt::format("warning: the run is not recorded: {}\n", cause_of(error)));
  }
  record.source = "run";
  if (ran.prefill_tokens > 0) record.prefill.measured_tps = answer.prefill_tps;
  if (ran.decode_tokens > 0) record.decode.measured_tps = answer.decode_tps;
  record.load_ms = answer.load_ms;
  record.peak_rss_bytes = answer.peak_rss_bytes;
  std::vector<Finding> warned = planned.report.explanation;
  keep_run(std::move(record), warned);
}

}  // namespace

int run_on_engine(const Arguments& given, ExternalEngine engine) {
  const bool is_chat = wants_chat(given);
  check_engine_flags(given, engine, is_chat);
  const std::optional<std::string> prompt = is_chat ? std::nullopt : std::optional(read_input_text(given));
  if (prompt && prompt->empty())
    fail(ErrorKind::kUsage, "empty_prompt", "the prompt is empty; give one with -p TEXT, or chat in a terminal");

  const std::string name = model_to_load(given, show_downloads());
  ModelLocation location(name, show_downloads());
  const Arguments arguments = with_modelfile(given, location.open_headers(), is_chat);
  EnginePlan planned = plan_for_engine(arguments, engine, EngineUse::kGenerate, name, location, prompt);
  auto& [request, plan, report] = planned;
  if (!plan.fits) return refuse_launch(arguments, report);
  check_launch(arguments, plan);
  std::vector<os::PrivateFile> texts;
  if (engine == ExternalEngine::kLlamaCpp)
    texts = add_llama_cpp_generation(plan.command, arguments, request.installed, plan.context, prompt);
  if (!prepare_launch(arguments, planned, location)) return 0;

  const EngineAnswer answer = engine == ExternalEngine::kLlamaCpp
                                  ? answer_with_llama_cpp(plan.command, arguments, is_chat)
                                  : answer_with_vllm(plan.command, arguments, prompt.value_or(""));
  keep_engine_run(answer, planned, location);
  if (arguments.json) print_engine_answer_json(answer, report);
  print_note(engine_ending(answer, report));
  return 0;
}

}  // namespace plimsoll
