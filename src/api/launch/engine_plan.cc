#include "api/launch/engine_plan.h"

#include "api/fingerprint.h"
#include "api/launch/engine_template.h"
#include "api/options/replay.h"
#include "api/planning/engine_request.h"
#include "api/planning/plan_to_run.h"
#include "api/run_recorder.h"
#include "api/weights/weight_names.h"
#include "plan/external/external_rules.h"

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

void make_room_for_prompt(ExternalRequest& request, const Checkpoint& checkpoint, const RunOptions& options,
                          const std::string& prompt) {
  const std::string text = options.system.value_or("") + prompt;
  const std::optional<PromptCount> counted = count_prompt_tokens(checkpoint, text, request.host.budget_bytes);
  const int tokens = counted ? counted->tokens : static_cast<int>(text.size());  // A token has at least a byte.
  if (counted && counted->has_control_tokens && !options.raw) {
    request.findings.push_back({Finding::Level::kWarning, "control_tokens_in_text",
                                fmt::format("the text spells control tokens, which {} cannot keep as text, so it can "
                                            "forge turns; Plimsoll's own engine keeps it as text",
                                            engine_name(request.engine))});
  }
  request.needed_context = counted ? tokens + kEngineSpareTokens : 0;
  request.wanted_context = tokens + kEngineTemplateTokens + options.generation.max_tokens.value_or(kEngineAnswerTokens);
  request.workload = {tokens, 0, options.generation.max_tokens.value_or(options.decode_tokens), tokens};
}

}  // namespace

EnginePlan plan_for_engine(const RunOptions& options, ExternalEngine engine, EngineUse use, const std::string& name,
                           ModelLocation& location, const std::optional<std::string>& prompt) {
  ExternalRequest request = external_request(options, engine, use);
  const Checkpoint checkpoint = location.open_headers();
  if (checkpoint.config_only())
    fail(ErrorKind::kBadModel, "no_weights", "{} is a config without weights; `plimsoll plan` takes it", name);
  const ModelSizes model_sizes = sizes_of(checkpoint);
  ModelIdentity identity = identity_of(model_sizes, name);
  identity.fingerprint = fingerprint_of(checkpoint);
  const SavedPlan* saved = options.saved_plan.get();
  if (saved != nullptr) saved->check_model(identity);
  if (names_a_precision(options.weights_name) && !has_precision(identity, options.weights_name))
    fail_other_precision(identity, options.weights_name);

  ModelAddress address = location.address();
  // We fetch llama.cpp's file before the launch. vLLM fetches its own, into the same cache.
  if (engine == ExternalEngine::kLlamaCpp && !options.engine.emit) address.is_on_disk = true;
  if (engine == ExternalEngine::kVllm && !address.repository.empty()) address.is_on_disk = false;
  request.model = engine_model(address);
  if (engine == ExternalEngine::kVllm && use == EngineUse::kServe) describe_chat_template(checkpoint, request.model);
  if (prompt) make_room_for_prompt(request, checkpoint, options, *prompt);

  Plan plan = plan_external(model_sizes, request);
  plan.model = identity;
  plan.estimated = model_sizes.estimated;
  plan.external->flags = replay_flags(options, plan);
  if (saved != nullptr) saved->explain(plan);
  return {std::move(request), std::move(plan)};
}

void check_launch(const RunOptions& options, const Plan& plan) {
  if (!plan.external->obstacle.empty() && !options.engine.emit)
    fail(ErrorKind::kUsage, "cannot_launch", "{}", plan.external->obstacle);
}

void keep_engine_run(const EngineAnswer& answer, const EnginePlan& planned, ModelLocation& location,
                     const ProgressListener& progress) {
  const Workload ran{answer.prefill_tps ? answer.prefill_tokens : 0, 0, answer.decode_tps ? answer.decode_tokens : 0,
                     answer.prefill_tokens};
  if (ran.prefill_tokens + ran.decode_tokens == 0) return;
  RunRecord record;
  try {
    record = record_of(sizes_of(location.open_headers()), detect_device(), planned.request, planned.plan, ran);
  } catch (const Error& error) {
    return progress.note(fmt::format("warning: the run is not recorded: {}\n", cause_of(error)));
  }
  record.source = "run";
  if (ran.prefill_tokens > 0) record.prefill.measured_tps = answer.prefill_tps;
  if (ran.decode_tokens > 0) record.decode.measured_tps = answer.decode_tps;
  record.load_ms = answer.load_ms;
  record.peak_rss_bytes = answer.peak_rss_bytes;
  std::vector<Finding> warned = planned.plan.explanation;
  keep_run(std::move(record), warned, progress);
}

}  // namespace plimsoll
