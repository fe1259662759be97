#include "cli/engine_run.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "api/fingerprint.h"
#include "api/plan_report.h"
#include "api/weight_names.h"
#include "base/units.h"
#include "cli/console.h"
#include "cli/input.h"
#include "cli/plan_json.h"
#include "cli/plan_text.h"
#include "cli/replay.h"
#include "cli/setup.h"
#include "cli/text_reports.h"

namespace plimsoll {
namespace {

/// The other engine applies the chat template, so what that adds is not known.
constexpr int kEngineTemplateTokens = 256;
constexpr int kEngineAnswerTokens = 1024;
/// llama.cpp refuses a prompt that leaves less of the context than this.
constexpr int kEngineSpareTokens = 4;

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

/// Empty if our tokenizer cannot read the model's, or could not within the budget. The engine then has the last word.
std::optional<int> count_prompt_tokens(const Checkpoint& checkpoint, std::string_view text, uint64_t budget_bytes) {
  if (Tokenizer::encode_peak_bytes(text.size()) > budget_bytes / 2) return std::nullopt;
  try {
    const std::optional<Tokenizer> tokenizer = Tokenizer::load(checkpoint);
    return tokenizer ? std::optional(static_cast<int>(tokenizer->encode_prompt(text).size())) : std::nullopt;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadModel) throw;
    return std::nullopt;
  }
}

void make_room_for_prompt(ExternalRequest& request, const Checkpoint& checkpoint, const Arguments& arguments,
                          const std::string& prompt) {
  const std::string text = arguments.system.value_or("") + prompt;
  const std::optional<int> counted = count_prompt_tokens(checkpoint, text, request.host.budget_bytes);
  const int tokens = counted.value_or(static_cast<int>(text.size()));  // A token has at least a byte.
  request.needed_context = counted ? tokens + kEngineSpareTokens : 0;
  request.wanted_context = tokens + kEngineTemplateTokens + arguments.max_tokens.value_or(kEngineAnswerTokens);
  request.workload = {tokens, 0, arguments.max_tokens.value_or(arguments.decode_tokens), tokens};
}

struct EnginePlan {
  ExternalRequest request;
  ExternalPlan plan;
  PlanReport report;
};

/// The headers and the tokenizer are freed on return, since this process stays beside the engine's.
EnginePlan plan_for_engine(const Arguments& arguments, ExternalEngine engine, const std::string& name,
                           ModelLocation& location, const std::optional<std::string>& prompt) {
  ExternalRequest request = external_request(arguments.engine, arguments, engine, EngineUse::kGenerate);
  const Checkpoint checkpoint = location.open_headers();
  if (checkpoint.config_only())
    fail(ErrorKind::kBadModel, "no_weights", "{} is a config without weights; `plimsoll plan` takes it", name);
  const Footprint footprint = footprint_of(checkpoint);
  ModelIdentity identity = identity_of(footprint, name);
  identity.fingerprint = fingerprint_of(checkpoint);
  const SavedPlan* saved = arguments.saved_plan.get();
  if (saved != nullptr) saved->check_model(identity);
  if (names_a_precision(arguments.weights_name) && !has_precision(identity, arguments.weights_name))
    fail_other_precision(identity, arguments.weights_name);

  ModelAddress address = location.address();
  // We fetch llama.cpp's file before the launch. vLLM fetches its own, into the same cache.
  if (engine == ExternalEngine::kLlamaCpp && !arguments.engine.emit) address.is_on_disk = true;
  if (engine == ExternalEngine::kVllm && !address.repository.empty()) address.is_on_disk = false;
  request.model = engine_model(address);
  if (prompt) make_room_for_prompt(request, checkpoint, arguments, *prompt);

  ExternalPlan plan = plan_external(footprint, request);
  PlanReport report = report_of(plan, name, footprint);
  report.model = identity;
  report.flags = replay_flags(arguments, report);
  if (saved != nullptr) saved->explain(report.explanation, report.memory.peak_bytes, report.budget_bytes);
  return {std::move(request), std::move(plan), std::move(report)};
}

template <class Value>
Json told_or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

void print_engine_answer_json(const EngineAnswer& answer, const PlanReport& plan) {
  print_json({{"text", answer.text},
              {"prompt_tokens", nullptr},
              {"tokens", nullptr},
              {"stop_reason", told_or_null(answer.stop_reason)},
              {"plan", plan_json(plan)},
              {"profile", nullptr},
              {"measured",
               {{"load_ms", told_or_null(answer.load_ms)},
                {"prefill_tps", told_or_null(answer.prefill_tps)},
                {"decode_tps", told_or_null(answer.decode_tps)},
                {"peak_rss_bytes", told_or_null(answer.peak_rss_bytes)},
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

}  // namespace

int run_on_engine(const Arguments& arguments, ExternalEngine engine) {
  const bool is_chat = arguments.chat || (!has_input(arguments) && ::isatty(STDIN_FILENO) != 0);
  check_engine_flags(arguments, engine, is_chat);
  const std::optional<std::string> prompt = is_chat ? std::nullopt : std::optional(read_input_text(arguments));
  if (prompt && prompt->empty())
    fail(ErrorKind::kUsage, "empty_prompt", "the prompt is empty; give one with -p TEXT, or chat in a terminal");

  const std::string name = model_with_weights(arguments.model, arguments.weights_name);
  ModelLocation location(name, show_downloads());
  auto [request, plan, report] = plan_for_engine(arguments, engine, name, location, prompt);
  if (!plan.fits) {
    if (arguments.json) print_plan_json(report);
    print_note("plimsoll: " + report.explanation.back().detail + "\n");
    return kDoesNotFitStatus;
  }
  if (!plan.obstacle.empty() && !arguments.engine.emit) fail(ErrorKind::kUsage, "cannot_launch", "{}", plan.obstacle);
  if (engine == ExternalEngine::kLlamaCpp) add_llama_cpp_generation(plan.command, arguments, request.installed, prompt);
  report.command = plan.command;
  print_note(plan_summary(report));
  if (arguments.engine.emit) {
    arguments.json ? print_plan_json(report) : print_result(emitted_commands(plan));
    return 0;
  }

  for (const EngineCommand& remote : plan.remote_commands)
    print_note(fmt::format("this must be running on {}: {}\n", remote.machine, shell_line(remote)));
  if (engine == ExternalEngine::kLlamaCpp && location.bytes_to_download() > 0) location.open_whole();
  const EngineAnswer answer = engine == ExternalEngine::kLlamaCpp
                                  ? answer_with_llama_cpp(plan.command, arguments, is_chat)
                                  : answer_with_vllm(plan.command, arguments, prompt.value_or(""));
  if (arguments.json) print_engine_answer_json(answer, report);
  print_note(engine_ending(answer, report));
  return 0;
}

}  // namespace plimsoll
