#include "api/planning/trials.h"

#include <algorithm>

#include "api/launch/engine_template.h"
#include "api/planning/model_disk.h"
#include "base/arithmetic.h"
#include "base/units.h"
#include "hub/model_reference.h"
#include "model/sized_spec.h"
#include "plan/largest_that.h"
#include "plan/sizing.h"
#include "plan/speed.h"
#include "tune/calibration_store.h"
#include "tune/tuned_plan.h"

namespace plimsoll {
namespace {

bool is_estimate(const Subject& subject, const Variant& variant) {
  return subject.is_config_only || (variant.basis != Variant::Basis::kHeader && !variant.quantized_spec);
}

void describe_variant(PlanReport& report, const Variant& variant) {
  report.model = variant.identity;
  report.weights = variant.weights;
}

/// `run` without a prompt chats, and holds its messages beside what the plan counts.
void warn_if_a_chat_would_not_fit(Plan& plan, const ModelOverhead& overhead, const Device& device,
                                  PlanRequest request) {
  const std::shared_ptr<const ModelSpec>& spec = plan.program.spec;
  const RuntimeNeeds needs = runtime_needs(overhead, spec->vocabulary, TextUse::kChat);
  if (!plan.fits || size_plan(plan.program, device, needs).memory.peak_bytes <= plan.budget_bytes) return;
  request.context = plan.program.config.context;
  if (const Plan chat = make_plan(spec, device, cpu_traits(), needs, request); !chat.fits) {
    add_note(plan.explanation, {Finding::Level::kWarning, "no_room_for_chat",
                                "this fits one prompt (-p), but in a chat " + chat.explanation.back().detail});
  } else if (chat.program.config.streaming.mode != plan.program.config.streaming.mode) {
    add_note(plan.explanation,
             {Finding::Level::kWarning, "chat_streams",
              "this fits one prompt (-p), but a chat needs more, and would read weights from the disk"});
  }
}

std::shared_ptr<const ModelSpec> stand_in_for(const ModelSizes& model_sizes) {
  ModelSpec spec = approximate_spec(model_sizes);
  return std::make_shared<const ModelSpec>(std::move(spec));
}

Plan own_plan(const Subject& subject, const Variant& variant, const SurveyRequest& survey) {
  auto spec = variant.quantized_spec ? variant.quantized_spec : subject.spec;
  if (is_estimate(subject, variant)) spec = stand_in_for(*variant.model_sizes);
  PlanRequest request = survey.request;
  request.kv = own_kv_type(survey.kv);
  request.stated_context = subject.stated_context;
  ModelOverhead overhead = subject.overhead ? *subject.overhead : bounded_overhead(*spec);
  overhead.held_bytes += request.extra_bytes + variant.quantizing_bytes;
  Plan plan = make_tuned_plan({spec, survey.device, runtime_needs(overhead, spec->vocabulary, TextUse::kOnePrompt),
                               request, subject.weights_path});
  warn_if_a_chat_would_not_fit(plan, overhead, survey.device, request);
  return plan;
}

/// A plan within its budget has room for its probes. For another, they must be harmless to this machine.
bool can_probe(const Plan& plan, const Device& device) {
  return plan.probe_working_set <= device.available_bytes / 2 || plan.memory.peak_bytes <= device.available_bytes ||
         plan.probe_working_set == Probe::kLeastBytes;
}

ModelAddress address_for_a_file_to_make(const Variant& variant, ExternalEngine engine) {
  const bool is_gguf = engine == ExternalEngine::kLlamaCpp;
  return {.format = is_gguf ? ArtifactFormat::kGguf : ArtifactFormat::kSafeTensors,
          .path = fmt::format("MODEL-{}{}", variant.identity.precision, is_gguf ? ".gguf" : ""),
          .is_on_disk = true};
}

/// The longest context that keeps the plan's placement mode and cache precision, to the nearest 1024 tokens.
int largest_external_context(const ModelSizes& model_sizes, ExternalRequest request, const ExternalPlan& plan) {
  constexpr int kStep = 1024;
  if (plan.fits) request.kv = plan.kv;
  request.needed_context = request.wanted_context = 0;
  request.workload = {};
  request.min_tps.reset();
  const int most = std::clamp(model_sizes.trained_context, plan.context, PlanRequest::kLargestContext);
  const auto context = [&](int steps) { return std::min(most, steps * kStep); };
  const int found = context(largest_that(static_cast<int>(ceil_div(most, kStep)), [&](int steps) {
    request.context = context(steps);
    const ExternalPlan other = plan_external(model_sizes, request);
    return other.fits && (!plan.fits || plan.mode == "offload" || other.mode == plan.mode);
  }));
  return std::max(found, plan.fits ? plan.context : 0);
}

PlanReport external_report(const Variant& variant, const ExternalRequest& request) {
  const ExternalPlan plan = plan_external(*variant.model_sizes, request);
  PlanReport report = report_of(plan, variant.identity.name, *variant.model_sizes);
  describe_variant(report, variant);
  report.largest_context = largest_external_context(*variant.model_sizes, request, plan);
  return report;
}

}  // namespace

Trial start_trial(const Subject& subject, Variant variant, EngineChoice engine, const SurveyRequest& request) {
  Trial trial{{std::move(variant)}, subject.weights_path};
  Candidate& candidate = trial.candidate;
  const Variant& tried = candidate.variant;
  candidate.rejection = tried.obstacle;
  if (!tried.obstacle.empty()) return trial;
  if (engine) {
    candidate.report = external_report(tried, request.external(*engine, address_for_a_file_to_make(tried, *engine)));
  } else {
    trial.plan = own_plan(subject, tried, request);
    candidate.report.emplace().estimated = is_estimate(subject, tried);
  }
  return trial;
}

void finish_trials(std::span<Trial* const> trials, const SurveyRequest& request) {
  std::map<std::string, Probe> wanted;
  for (const Trial* trial : trials) {
    if (!trial->plan || !can_probe(*trial->plan, request.device)) continue;
    for (const Probe& probe : probes_with_alternatives(*trial->plan)) wanted.emplace(probe.key(), probe);
  }
  std::vector<Probe> probes;
  probes.reserve(wanted.size());
  for (const auto& [key, probe] : wanted) probes.push_back(probe);
  const KernelSet& kernels = select_kernels();
  const int threads = request.request.threads.value_or(request.device.threads);
  std::vector<Finding> findings;
  const Calibration usual_rates =
      calibrate(probes, request.device, kernels, {plimsoll_home(), threads, request.probe_again}, findings);

  ModelDisks disks(request.probe_again);
  for (Trial* trial : trials) {
    if (!trial->plan) continue;
    Plan& plan = *trial->plan;
    for (const Finding& finding : findings) add_note(plan.explanation, finding);
    if (can_probe(plan, request.device)) {
      Calibration rates =
          plan.program.config.threads == threads
              ? usual_rates  // Unless `tune` has added some.
              : calibrate(probes_with_alternatives(plan), request.device, kernels,
                          {plimsoll_home(), plan.program.config.threads, request.probe_again}, plan.explanation);
      if (reads_from_disk_at_any_context(plan)) disks.add_rate(rates, plan, trial->weights_path);
      add_speed(plan, rates, request.workload, request.min_tps);
      add_alternative_speeds(plan, rates);
    } else {
      add_note(plan.explanation, {Finding::Level::kWarning, "speed_unknown",
                                  fmt::format("the speed is unknown, since measuring this machine takes {} of memory",
                                              format_bytes(plan.probe_working_set))});
    }
    if (plan.predicted && !plan.is_within_budget()) {
      add_note(plan.explanation,
               {Finding::Level::kInfo, "speed_if_it_fit",
                "the speeds are this machine's if it had the memory; with swap it would be far slower"});
    }
    PlanReport& report = *trial->candidate.report;
    const bool estimated = report.estimated;
    report = report_of({.plan = std::move(plan), .kernels = &kernels});
    report.estimated = estimated;
    describe_variant(report, trial->candidate.variant);
    trial->plan.reset();
  }
}

PlanReport addressed_report(Subject& subject, const Variant& variant, ExternalEngine engine,
                            const SurveyRequest& request) {
  ModelAddress address = address_for_a_file_to_make(variant, engine);
  bool exists = !is_estimate(subject, variant) &&
                (engine == ExternalEngine::kVllm || variant.model_sizes->format == ArtifactFormat::kGguf);
  if (exists) address = subject.location->address();
  if (variant.basis == Variant::Basis::kListing) {
    address = ModelLocation(variant.identity.name).address();
    exists = true;
  }
  const bool is_as_published = variant.basis == Variant::Basis::kHeader;
  if (!subject.location && (is_as_published || engine == ExternalEngine::kLlamaCpp)) {
    address = {.format = address.format,
               .repository = variant.identity.name + (is_as_published ? "" : ":" + variant.identity.precision),
               .revision = HubReference().revision};
    exists = true;
  }
  ExternalRequest addressed = request.external(engine, address);
  if (engine == ExternalEngine::kVllm && subject.location)
    describe_chat_template(subject.location->open_headers(Weights::kOptional), addressed.model);
  PlanReport report = external_report(variant, addressed);
  report.advice = advise(*variant.model_sizes, addressed);
  if (!exists && std::ranges::count(report.command.argv, address.path) > 0) {
    add_note(report.explanation,
             {Finding::Level::kWarning, "no_such_file",
              fmt::format("{} in the command stands for the model as {} in that precision", address.path,
                          engine == ExternalEngine::kVllm ? "safetensors" : "a GGUF file")});
  }
  return report;
}

}  // namespace plimsoll
