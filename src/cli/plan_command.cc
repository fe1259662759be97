// `plan`: what fits, how fast, and why. It loads no weights.

#include <fmt/format.h>

#include <algorithm>

#include "api/suggestions.h"
#include "api/weight_names.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/plan_json.h"
#include "cli/plan_text.h"
#include "cli/setup.h"

namespace plimsoll {
namespace {

bool has_idle_gpu(const Arguments& arguments) {
  if (!arguments.engine.devices.empty() || arguments.plan_file) return false;
  std::vector<Finding> ignored;  // `device` reports a driver's faults.
  return std::ranges::any_of(detect_accelerators(ignored),
                             [](const Accelerator& gpu) { return !gpu.busy.has_value() || !gpu.busy.value(); });
}

SurveyRequest survey_request(const Arguments& arguments) {
  SurveyRequest survey{.device = detect_device(),
                       .request = arguments.request,
                       .workload = arguments.workload(),
                       .weights = arguments.weights_name,
                       .kv = arguments.kv_name,
                       .min_tps = arguments.min_tps,
                       .probe_again = arguments.probe_again,
                       .engine = chosen_engine(arguments.engine),
                       .insists_on_own_engine = arguments.engine.engine == "plimsoll"};
  survey.has_idle_gpu = !survey.engine && has_idle_gpu(arguments);
  if (arguments.memory) survey.request.budget_bytes = parse_size(*arguments.memory, survey.device.available_bytes);
  // The default workload is only an example, so it shrinks to the context; a depth that was asked for must fit.
  survey.request.needed_context = arguments.depth > 0 ? context_for(survey.workload) : 0;
  survey.request.wanted_context = context_for(survey.workload);
  // A survey has one other engine at most, and finding its machines and its program takes a while.
  survey.external = [&arguments, found = std::optional<ExternalRequest>()](ExternalEngine engine,
                                                                           const ModelAddress& address) mutable {
    if (!found) found = external_request(arguments.engine, arguments, engine);
    found->model = engine_model(address);
    return *found;
  };
  return survey;
}

/// The command line of our own engine that makes the same choices.
EngineCommand own_run_command(const Arguments& arguments, const PlanReport& plan) {
  const std::string& name = plan.model.name;
  EngineCommand command{{"plimsoll", "run", name.starts_with('-') ? "./" + name : name}};
  if (names_a_precision(plan.weights) && leaves_file_open(name)) command.add("--weights", plan.weights);
  command.add("--ctx", std::to_string(plan.context));
  if (plan.parallel > 1) command.add("--parallel", std::to_string(plan.parallel));
  if (plan.kv != "f16") command.add("--kv", plan.kv);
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

bool has_weights(const Subject& subject, const Survey& survey) {
  const auto is_chosen_recipe = [](const Candidate& each) {
    return each.rejection.empty() && each.variant.basis == Variant::Basis::kRecipe;
  };
  // A built-in model's repository has them.
  return !subject.location || (!subject.is_config_only && std::ranges::none_of(survey.candidates, is_chosen_recipe));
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

void warn_of_unused_bandwidth(const Arguments& arguments, PlanReport& plan) {
  if (!plan.own || !arguments.engine.host_bandwidth_gbs) return;
  add_note(plan.explanation, {Finding::Level::kWarning, "host_bandwidth",
                              "--host-bandwidth is for other engines; Plimsoll's speeds are measured on this machine"});
}

int plan_one_model(const Arguments& arguments, SurveyRequest request) {
  const std::optional<SavedPlan> saved = read_saved_plan(arguments);
  Subject subject = open_subject(model_with_weights(arguments.models[0], request.weights), show_downloads(), true);
  if (saved) {
    saved->check_model(subject.identity);
    request.request = saved->fix(request.request, request.device);
    request.kv = name_of(saved->kv);
    subject.has_fixed_file = true;
  }
  Survey result = std::move(survey({&subject, 1}, request).front());
  PlanReport& plan = result.plan;
  if (saved) saved->explain(plan.explanation, plan.memory.peak_bytes, plan.budget_bytes);
  if (!plan.fits && !saved) suggest_smaller(subject, request, plan);
  warn_of_unused_bandwidth(arguments, plan);

  const std::string commands = commands_of(arguments, plan, has_weights(subject, result));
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

int compare_models(const Arguments& arguments, SurveyRequest request) {
  std::vector<Subject> subjects = subjects_to_compare(arguments, request);
  std::vector<Survey> surveys = survey(subjects, request);
  for (Survey& each : surveys) warn_of_unused_bandwidth(arguments, each.plan);
  const double comfortable = arguments.min_tps.value_or(kComfortableTps);
  const auto is_better = [&](const Survey& a, const Survey& b) {
    return outranks_model(standing_of(a.plan), standing_of(b.plan), comfortable);
  };
  const auto best = std::ranges::min_element(surveys, is_better) - surveys.begin();
  const std::string commands = commands_of(arguments, surveys[best].plan, has_weights(subjects[best], surveys[best]));
  std::ranges::stable_sort(surveys, is_better);

  const std::string ranking = fmt::format(
      "first the models that fit and decode at {:g} tokens/s or more, the largest first, since size is all that is "
      "known of their quality; then the slower ones; then the nearest misses",
      comfortable);
  const PlanReport& first = surveys.front().plan;
  if (arguments.json) {
    print_comparison_json(surveys, ranking);
  } else if (arguments.engine.emit) {
    emit_commands(first, commands);
  } else {
    std::string ending = commands;
    if (arguments.models.empty() && first.fits && first.engine == "llama.cpp") {
      // Its command needs a file's name, and only the repository's listing has those.
      ending = fmt::format("`plimsoll plan {}`, with the same flags, chooses a file and gives its command\n",
                           first.model.name);
      std::erase_if(surveys.front().plan.explanation,
                    [](const Finding& note) { return note.code == "no_such_file" || note.code == "engine_unfit"; });
    }
    print_result(comparison_report(surveys, ranking) + (ending.empty() ? "" : "\n" + ending));
  }
  return first.fits ? 0 : report_shortfall(first, fmt::format("none fits; for {}, ", printable(first.model.name, 400)));
}

int plan_command(const Arguments& arguments) {
  if (arguments.plan_file && arguments.models.size() != 1) {
    fail(ErrorKind::kUsage, "usage",
         "--plan replays the plan of one model; name it, as in `plimsoll plan {} --plan FILE`",
         printable(read_saved_plan(arguments)->model, 400));
  }
  const SurveyRequest request = survey_request(arguments);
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
  add_engine_flags(plan, to.engine);
}

}  // namespace plimsoll
