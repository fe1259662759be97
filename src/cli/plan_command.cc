// `plan`: what fits, how fast, and why. It loads no weights.

#include <fmt/format.h>

#include <algorithm>

#include "api/draft/draft_source.h"
#include "api/suggestions.h"
#include "api/weight_names.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/draft_flags.h"
#include "cli/model_choice.h"
#include "cli/plan_json.h"
#include "cli/plan_layout.h"
#include "cli/plan_text.h"
#include "cli/replay.h"
#include "cli/setup.h"
#include "cli/survey_request.h"

namespace plimsoll {
namespace {

bool has_idle_gpu(const Arguments& arguments) {
  if (!arguments.engine.devices.empty() || arguments.plan_file) return false;
  std::vector<Finding> ignored;  // `device` reports a driver's faults.
  return std::ranges::any_of(detect_accelerators(ignored),
                             [](const Accelerator& gpu) { return !gpu.busy.has_value() || !gpu.busy.value(); });
}

/// The command line of our own engine that makes the same choices.
EngineCommand own_run_command(const Arguments& arguments, const PlanReport& plan) {
  const std::string& name = plan.model.name;
  EngineCommand command{{"plimsoll", "run", name.starts_with('-') ? "./" + name : name}};
  const bool keeps_floats = arguments.weights_name != "auto" && plan.model.bits >= 16;  // "auto" might not.
  if (plan.is_quantized_at_load || keeps_floats || (names_a_precision(plan.weights) && leaves_file_open(name)))
    command.add("--weights", plan.weights);
  if (arguments.weights_cache != "auto") command.add("--weights-cache", arguments.weights_cache);
  command.add("--ctx", std::to_string(plan.context));
  if (plan.parallel > 1) command.add("--parallel", std::to_string(plan.parallel));
  if (arguments.request.mode || plan.own->streamed) command.add("--mode", plan.mode);
  if (plan.kv != "f16") command.add("--kv", plan.kv);
  if (plan.own->draft.is_on()) command.add("--draft", plan.own->draft.source);
  if (plan.own->draft.tokens) command.add("--draft-tokens", std::to_string(*plan.own->draft.tokens));
  if (arguments.request.threads || arguments.plan_file) command.add("--threads", std::to_string(plan.threads));
  if (arguments.memory) command.add("--memory", *arguments.memory);
  return command;
}

/// Whole lines for a shell. Empty if the plan does not fit, or has no weights for our engine to run.
std::string commands_of(const Arguments& arguments, const PlanReport& plan, bool has_weights) {
  if (!plan.fits) return "";
  if (!plan.own)
    return emitted_commands({.fits = true, .command = plan.command, .remote_commands = plan.remote_commands});
  return has_weights ? shell_line(own_run_command(arguments, plan)) + "\n" : "";
}

void emit_commands(const PlanReport& plan, const std::string& commands) {
  if (!plan.fits) return;
  if (commands.empty()) {
    fail(ErrorKind::kUsage, "no_weights", "--emit: {} has no such weights to run; name them, or add --engine llama.cpp",
         plan.model.name);
  }
  print_note(plan_summary(plan));
  print_result(commands);
}

int report_shortfall(const PlanReport& plan, std::string_view lead = "") {
  print_note(fmt::format("plimsoll: {}{}\n", lead, plan.explanation.back().detail));
  return kDoesNotFitStatus;
}

/// Adds what only the command line knows.
void complete_report(const Arguments& arguments, PlanReport& plan) {
  if (!plan.own) plan.flags = replay_flags(arguments, plan);
  if (!plan.own || !arguments.engine.host_bandwidth_gbs) return;
  add_note(plan.explanation, {Finding::Level::kWarning, "host_bandwidth",
                              "--host-bandwidth is for other engines; Plimsoll's speeds are measured on this machine"});
}

int plan_one_model(const Arguments& arguments, SurveyRequest request) {
  const SavedPlan* saved = arguments.saved_plan.get();
  Subject subject = open_subject(named_model(arguments, arguments.models[0]), show_downloads(), true);
  if (saved != nullptr) {
    saved->check_model(subject.identity);
    subject.has_fixed_file = true;
    request.weights = saved->fixed_weights(request.weights, subject.spec.get());
    if (saved->is_for_own_engine()) {
      request.request = saved->fix(request.request, request.device);
      request.kv = name_of(saved->kv);
    }
  }
  if (request.request.draft.needs_weights()) {
    const Model target(subject.identity.name, {.on_download = show_downloads(), .only_to_plan = true});
    open_draft(request.request, target, show_downloads());
  }
  Survey result = std::move(survey({&subject, 1}, request).surveys.front());
  PlanReport& plan = result.plan;
  if (saved != nullptr) {
    saved->explain(plan.explanation, plan.memory.peak_bytes, plan.budget_bytes);
  } else if (!plan.fits || (plan.own && plan.own->streamed && !arguments.request.mode)) {
    suggest_smaller(subject, request, plan);
  }
  complete_report(arguments, plan);
  if (plan.inputs && plan.fits && plan.predicted && !arguments.engine.emit)
    plan.advice = advise(*plan.inputs, plan.context, plan.predicted->workload, ProbeWithin::kAvailable);

  const std::string commands = commands_of(arguments, plan, result.has_weights);
  if (arguments.json) {
    print_survey_json(result);
  } else if (arguments.engine.emit) {
    emit_commands(plan, commands);
  } else {
    print_result(survey_report(result, results_may_have_colour()) + (commands.empty() ? "" : "\n" + commands));
  }
  return plan.fits ? 0 : report_shortfall(plan);
}

std::vector<Subject> subjects_to_compare(const Arguments& arguments, SurveyRequest& request) {
  if (arguments.models.empty()) {
    const bool as_safetensors = request.engine == ExternalEngine::kVllm;
    if (!as_safetensors && request.weights == "auto") request.weights = "stored";  // Their usual GGUF files.
    return suggested_models(as_safetensors);
  }
  std::vector<Subject> subjects;
  subjects.reserve(arguments.models.size());
  for (const std::string& name : arguments.models) {
    subjects.push_back(open_subject(model_with_weights(name, request.weights), show_downloads(), false));
  }
  return subjects;
}

Standing standing_among_models(const Arguments& arguments, const PlanReport& plan) {
  Standing standing = standing_of(plan, arguments.min_tps.has_value());
  const int working = plan.trained_context > 0 ? std::min(plan.trained_context, kWorkingContext) : kWorkingContext;
  standing.lacks_context = arguments.request.context ? plan.is_past_training() : plan.context < working;
  return standing;
}

int compare_models(const Arguments& arguments, SurveyRequest request) {
  std::vector<Subject> subjects = subjects_to_compare(arguments, request);
  Comparison comparison = survey(subjects, request);
  std::vector<Survey>& surveys = comparison.surveys;
  for (Survey& each : surveys) complete_report(arguments, each.plan);
  const double comfortable = arguments.min_tps.value_or(kComfortableTps);
  std::ranges::stable_sort(surveys, [&](const Survey& a, const Survey& b) {
    return outranks_model(standing_among_models(arguments, a.plan), standing_among_models(arguments, b.plan),
                          comfortable);
  });
  const std::string commands = commands_of(arguments, surveys.front().plan, surveys.front().has_weights);

  const std::string ranking = fmt::format(
      "models that fit are ranked by: all weights in memory; {}; speed, up to {:g} tokens/s; parameters, since size is "
      "all that is known of their quality; precision. Then come the nearest misses",
      arguments.request.context ? "training on that context" : "room for a context of 4096", comfortable);
  for (const auto& [model, reason] : comparison.left_out)
    print_note(labelled("warning", fmt::format("{} is left out: {}", printable(model, 400), reason.what())));
  const PlanReport& first = surveys.front().plan;
  if (arguments.json) {
    print_comparison_json(comparison, ranking);
  } else if (arguments.engine.emit) {
    emit_commands(first, commands);
  } else {
    print_result(comparison_report(surveys, ranking) + (commands.empty() ? "" : "\n" + commands));
  }
  return first.fits ? 0 : report_shortfall(first, fmt::format("none fits; for {}, ", printable(first.model.name, 400)));
}

int plan_command(const Arguments& arguments) {
  if (arguments.plan_file && arguments.models.size() != 1) {
    fail(ErrorKind::kUsage, "usage",
         "--plan replays the plan of one model; name it, as in `plimsoll plan {} --plan FILE`",
         printable(arguments.saved_plan->model, 400));
  }
  if (arguments.request.draft.needs_weights() && arguments.models.size() != 1) {
    fail(ErrorKind::kUsage, "usage", "--draft {} suits one model only; name just that one, or use --draft lookup",
         printable(arguments.request.draft.source, 400));
  }
  SurveyRequest request = survey_request(arguments);
  request.has_idle_gpu = !request.engine && has_idle_gpu(arguments);
  return arguments.models.size() == 1 ? plan_one_model(arguments, request) : compare_models(arguments, request);
}

}  // namespace

void declare_plan_command(CommandLine& line, Arguments& to) {
  Command plan = add_command(line, to, "plan", "Say what fits, how fast, and why; loads no weights", plan_command,
                             "  plimsoll plan\n"
                             "  plimsoll plan Qwen/Qwen3-8B-GGUF --min-tps 10\n"
                             "  plimsoll plan model.gguf --memory 4G --ctx 32k -d 16k\n"
                             "  plimsoll plan config.json --device 4090 --memory 64G --emit");
  plan.positionals(
      "MODEL", to.models,
      "A .gguf file, a folder, a config.json, owner/name[:QUANT] or a URL. Several are compared; with none, "
      "some current models are");
  add_workload_flags(plan, to);
  add_planning_flags(plan, to);
  add_draft_flags(plan, to);
  add_engine_flags(plan, to.engine);
}

}  // namespace plimsoll
