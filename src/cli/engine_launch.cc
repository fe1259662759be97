#include "cli/engine_launch.h"

#include "api/engine_template.h"
#include "api/fingerprint.h"
#include "api/weight_names.h"
#include "cli/console.h"
#include "cli/plan_json.h"
#include "cli/plan_text.h"
#include "cli/replay.h"
#include "cli/setup.h"

namespace plimsoll {
namespace {

/// The other engine applies the chat template, so what that adds is not known.
constexpr int kEngineTemplateTokens = 256;
constexpr int kEngineAnswerTokens = 1024;
/// llama.cpp refuses a prompt that leaves less of the context than this.
constexpr int kEngineSpareTokens = 4;

struct PromptCount {
  int tokens = 0;
  bool has_control_tokens = false;  ///< Beside those that the tokenizer puts around any text.
};

/// Empty if our tokenizer cannot read the model's, or could not within the budget. The engine then has the last word.
std::optional<PromptCount> count_prompt_tokens(const Checkpoint& checkpoint, std::string_view text,
                                               uint64_t budget_bytes) {
  if (Tokenizer::encode_peak_bytes(text.size()) > budget_bytes / 2) return std::nullopt;
  try {
    const std::optional<Tokenizer> tokenizer = Tokenizer::load(checkpoint);
    if (!tokenizer) return std::nullopt;
    const std::vector<Token> tokens = tokenizer->encode_prompt(text);
    const auto is_control = [&](Token token) { return tokenizer->is_special(token); };
    return PromptCount{
        static_cast<int>(tokens.size()),
        std::ranges::count_if(tokens, is_control) > std::ranges::count_if(tokenizer->encode_prompt(""), is_control)};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadModel) throw;
    return std::nullopt;
  }
}

void make_room_for_prompt(ExternalRequest& request, const Checkpoint& checkpoint, const Arguments& arguments,
                          const std::string& prompt) {
  const std::string text = arguments.system.value_or("") + prompt;
  const std::optional<PromptCount> counted = count_prompt_tokens(checkpoint, text, request.host.budget_bytes);
  const int tokens = counted ? counted->tokens : static_cast<int>(text.size());  // A token has at least a byte.
  if (counted && counted->has_control_tokens && !arguments.raw) {
    request.findings.push_back({Finding::Level::kWarning, "control_tokens_in_text",
                                fmt::format("the text spells control tokens, which {} cannot keep as text, so it can "
                                            "forge turns; Plimsoll's own engine keeps it as text",
                                            engine_name(request.engine))});
  }
  request.needed_context = counted ? tokens + kEngineSpareTokens : 0;
  request.wanted_context = tokens + kEngineTemplateTokens + arguments.max_tokens.value_or(kEngineAnswerTokens);
  request.workload = {tokens, 0, arguments.max_tokens.value_or(arguments.decode_tokens), tokens};
}

}  // namespace

EnginePlan plan_for_engine(const Arguments& arguments, ExternalEngine engine, EngineUse use, const std::string& name,
                           ModelLocation& location, const std::optional<std::string>& prompt) {
  ExternalRequest request = external_request(arguments, engine, use);
  const Checkpoint checkpoint = location.open_headers();
  if (checkpoint.config_only())
    fail(ErrorKind::kBadModel, "no_weights", "{} is a config without weights; `plimsoll plan` takes it", name);
  const ModelSizes model_sizes = sizes_of(checkpoint);
  ModelIdentity identity = identity_of(model_sizes, name);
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
  if (engine == ExternalEngine::kVllm && use == EngineUse::kServe) describe_chat_template(checkpoint, request.model);
  if (prompt) make_room_for_prompt(request, checkpoint, arguments, *prompt);

  ExternalPlan plan = plan_external(model_sizes, request);
  PlanReport report = report_of(plan, name, model_sizes);
  report.model = identity;
  report.flags = replay_flags(arguments, report);
  if (saved != nullptr) saved->explain(report.explanation, report.memory.peak_bytes, report.budget_bytes);
  return {std::move(request), std::move(plan), std::move(report)};
}

int refuse_launch(const Arguments& arguments, const PlanReport& report) {
  if (arguments.json) print_plan_json(report);
  print_note("plimsoll: " + report.explanation.back().detail + "\n");
  return kDoesNotFitStatus;
}

void check_launch(const Arguments& arguments, const ExternalPlan& plan) {
  if (!plan.obstacle.empty() && !arguments.engine.emit) fail(ErrorKind::kUsage, "cannot_launch", "{}", plan.obstacle);
}

bool prepare_launch(const Arguments& arguments, EnginePlan& planned, ModelLocation& location) {
  const ExternalPlan& plan = planned.plan;
  planned.report.command = plan.command;
  print_note(plan_summary(planned.report));
  if (arguments.engine.emit) {
    arguments.json ? print_plan_json(planned.report) : print_result(emitted_commands(plan));
    return false;
  }
  for (const EngineCommand& remote : plan.remote_commands)
    print_note(fmt::format("this must be running on {}: {}\n", remote.machine, shell_line(remote)));
  if (plan.engine == ExternalEngine::kLlamaCpp && location.bytes_to_download() > 0) location.open_whole();
  return true;
}

}  // namespace plimsoll
