#include "api/planning/survey.h"

#include <algorithm>

#include "api/planning/quantizing.h"
#include "api/planning/trials.h"
#include "base/fail.h"
#include "base/units.h"
#include "hub/gguf_choice.h"

namespace plimsoll {
namespace {

/// Another engine is worth a mention from this many times our speed.
constexpr double kMuchFaster = 2;

struct Search {
  Subject* subject;
  EngineChoice engine;
  std::vector<Trial> trials;
  std::vector<Finding> findings;
};

bool can_be_had(const Variant& variant) { return variant.obstacle.empty(); }

void start_trials(Search& search, const Subject& subject, std::vector<Variant> variants, const SurveyRequest& request) {
  for (Variant& variant : variants) {
    search.trials.push_back(start_trial(subject, std::move(variant), search.engine, request));
  }
}

PrecisionRule rule_for(const SurveyRequest& request) { return {request.request, request.min_tps.has_value()}; }

bool weighs_quantizing(const Search& search) {
  return search.trials.size() > 1 && search.trials.back().candidate.variant.quantized_spec;
}

/// Follows the trial of the weights as they are stored with those that could be made at load, if any might be needed.
void try_quantizing(Search& search, const SurveyRequest& request) {
  const Subject& subject = *search.subject;
  std::vector<Variant> variants = quantized_variants(subject);
  std::optional<Plan>& stored = search.trials.front().plan;
  if (variants.empty() || !stored) return;
  if (!request.min_tps && rule_for(request).is_met_by(report_of({.plan = *stored, .kernels = &select_kernels()}))) {
    add_note(stored->explanation, lower_precisions_note(*subject.spec, subject.identity));
  } else {
    start_trials(search, subject, std::move(variants), request);
  }
}

Search start_search(Subject& subject, const SurveyRequest& request) {
  Search search{.subject = &subject, .engine = request.engine, .findings = subject.findings};
  if (search.engine && !subject.model_sizes) {
    fail(ErrorKind::kBadModel, "unsupported_architecture", "{} can be sized only for Plimsoll's engine; drop --engine",
         subject.identity.name);
  }
  std::vector<Variant> variants = allowed_variants(subject, search.engine, request.weights);
  if (std::ranges::none_of(variants, can_be_had)) {
    const std::string reason = variants.front().obstacle;
    if (request.insists_on_own_engine) {
      fail(ErrorKind::kBadModel, subject.refusal ? subject.refusal->code() : "unsupported_model",
           "{}; plan it with --engine llama.cpp", reason);
    }
    search.engine = ExternalEngine::kLlamaCpp;
    search.findings.push_back({Finding::Level::kWarning, "other_engine",
                               reason + ", so this plan is for llama.cpp, which must support it in turn"});
    variants = allowed_variants(subject, search.engine, request.weights);
  }
  start_trials(search, subject, std::move(variants), request);
  if (!search.engine && request.weights == "auto" && search.trials.size() == 1) try_quantizing(search, request);
  return search;
}

void finish_searches(std::span<Search> searches, const SurveyRequest& request) {
  std::vector<Trial*> trials;
  for (Search& search : searches) {
    for (Trial& trial : search.trials) trials.push_back(&trial);
  }
  finish_trials(trials, request);
}

Candidate* choose_lowest_needed(Search& search, const SurveyRequest& request) {
  std::vector<Candidate*> usable;
  std::vector<const PlanReport*> plans;
  for (Trial& trial : search.trials) {
    Candidate& candidate = trial.candidate;
    if (candidate.report) candidate.rejection = cache_obstacle(*candidate.report, request.weight_cache);
    if (!candidate.report || !candidate.rejection.empty()) continue;
    usable.push_back(&candidate);
    plans.push_back(&*candidate.report);
  }
  if (usable.empty()) return nullptr;
  const PrecisionRule rule = rule_for(request);
  const size_t best = rule.choose(plans);
  for (size_t i = 0; i < usable.size(); ++i) {
    if (i != best || !plans[i]->fits) usable[i]->rejection = rule.why_rejected(*plans[i], *plans[best]);
  }
  return usable[best];
}

/// By its label, since a model whose experts are always MXFP4 has few bits in its BF16 file too.
bool is_float_file(const Variant& variant) { return named_bits(variant.identity.precision) >= 16; }

/// Marks the others as rejected. Null if every candidate has an obstacle.
Candidate* choose(Search& search, const SurveyRequest& request) {
  if (weighs_quantizing(search)) return choose_lowest_needed(search, request);
  const bool has_quantized_file = std::ranges::any_of(search.trials, [](const Trial& trial) {
    const Candidate& each = trial.candidate;
    const int bits = named_bits(each.variant.identity.precision);
    return each.report && each.report->fits && bits >= 4 && !is_float_file(each.variant);
  });
  std::vector<Candidate*> planned;
  std::vector<Standing> standings;
  for (Trial& trial : search.trials) {
    if (!trial.candidate.report) continue;
    const Variant& variant = trial.candidate.variant;
    if (has_quantized_file && variant.is_listed && is_float_file(variant) && !variant.is_at_hand) {
      const bool fits = trial.candidate.report->is_within_budget();
      trial.candidate.rejection = fits ? "too large a download for its gain" : "over the budget";
      continue;
    }
    planned.push_back(&trial.candidate);
    Standing& standing = standings.emplace_back(standing_of(*trial.candidate.report, request.min_tps.has_value()));
    standing.is_at_hand = trial.candidate.variant.is_at_hand;
  }
  if (planned.empty()) return nullptr;
  const size_t best = best_of(standings);
  for (size_t i = 0; i < planned.size(); ++i) {
    if (i != best || !standings[i].fits) planned[i]->rejection = why_rejected(standings[i], standings[best]);
  }
  return planned[best];
}

void explain_precision(const Search& search, const Candidate& chosen, const SurveyRequest& request, PlanReport& plan) {
  if (search.trials.size() < 2) return;
  const std::optional<PlanReport>& stored = search.trials.front().candidate.report;
  const bool is_lowering = weighs_quantizing(search);
  if (is_lowering && stored && chosen.variant.quantized_spec)
    rule_for(request).explain(*stored, plan, plan.explanation);
  add_note(plan.explanation, {Finding::Level::kInfo, "weights_ranking",
                              is_lowering ? rule_for(request).text() : precision_ranking(request.min_tps.has_value())});
  if (!is_lowering && plan.fits && standing_of(plan, request.min_tps.has_value()).is_slow) {
    add_note(plan.explanation, {Finding::Level::kWarning, "slow",
                                fmt::format("this decodes at under {0:g} tokens/s; --min-tps {0:g} looks for a faster "
                                            "precision, and --min-tps 0 for the best at any speed",
                                            kComfortableTps)});
  }
  for (const Trial& trial : search.trials) {
    const Candidate& other = trial.candidate;
    if (&other == &chosen) continue;
    add_note(plan.explanation, {Finding::Level::kInfo, "rejected",
                                fmt::format("{}: {}", printable(other.variant.identity.precision), other.rejection)});
  }
}

void explain_estimate(const Variant& variant, PlanReport& plan) {
  if (!plan.estimated) return;
  const std::string name = printable(variant.identity.name, 400);
  std::string detail = "this is estimated from the model's settings alone; plan its weights for an exact figure";
  if (variant.basis == Variant::Basis::kListing) {
    detail = fmt::format(
        "this is estimated from another file's header and the listed size; `plimsoll plan {}` is exact", name);
  } else if (variant.basis == Variant::Basis::kRecipe) {
    detail = fmt::format(
        "this is estimated for a file in {}, which you must fetch or make; plan that file for an exact figure",
        variant.identity.precision);
  }
  add_note(plan.explanation, {Finding::Level::kInfo, "estimated", std::move(detail)});
}

void mention_idle_gpu(const Subject& subject, const Variant& variant, const SurveyRequest& request, PlanReport& plan) {
  if (!variant.model_sizes) return;
  std::optional<PlanReport> other;
  try {
    other = start_trial(subject, variant, ExternalEngine::kLlamaCpp, request).candidate.report;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUsage) throw;  // Our own engine's choices need not suit another.
  }
  if (!other || !other->fits || !other->decode_tps()) return;
  const double speed = *other->decode_tps();
  if (plan.fits && speed < kMuchFaster * plan.decode_tps().value_or(speed)) return;
  add_note(
      plan.explanation,
      {Finding::Level::kWarning, "idle_gpu",
       fmt::format("this machine has an idle GPU ({}), with which llama.cpp would decode at about {:.0f} tokens/s; "
                   "--engine llama.cpp plans that",
                   printable(other->devices.front().name), speed)});
}

Survey conclude(Search& search, const SurveyRequest& request) {
  Subject& subject = *search.subject;
  const Candidate* chosen = choose(search, request);
  if (chosen == nullptr) {
    fail(ErrorKind::kBadModel, "unsupported_model", "no file of {} can be planned; name one with :QUANT",
         subject.identity.name);
  }
  Survey survey{search.engine ? addressed_report(subject, chosen->variant, *search.engine, request) : *chosen->report};
  // A built-in model's repository has them.
  survey.has_weights =
      !subject.location || (!subject.is_config_only && chosen->variant.basis != Variant::Basis::kRecipe);
  PlanReport& plan = survey.plan;
  plan.explanation.insert(plan.explanation.begin(), search.findings.begin(), search.findings.end());
  explain_estimate(chosen->variant, plan);
  if (const auto& spec = chosen->variant.quantized_spec; spec && plan.fits) {
    if (!cache_obstacle(plan, request.weight_cache).empty()) fail_without_cache(plan.weights);
    add_note(plan.explanation, missing_cache_note(*spec, plan.mode != "resident", request.weight_cache));
  }
  explain_precision(search, *chosen, request, plan);
  if (!search.engine && request.has_idle_gpu) mention_idle_gpu(subject, chosen->variant, request, plan);
  for (Trial& trial : search.trials) survey.candidates.push_back(std::move(trial.candidate));
  return survey;
}

}  // namespace

Comparison survey(std::span<Subject> subjects, const SurveyRequest& request) {
  Comparison comparison;
  const auto unless_refused = [&](const Subject& subject, const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kFailed) throw;
      comparison.left_out.push_back({subject.identity.name, error});
    }
  };
  std::vector<Search> searches;
  for (Subject& subject : subjects)
    unless_refused(subject, [&] { searches.push_back(start_search(subject, request)); });
  if (!searches.empty()) finish_searches(searches, request);
  for (Search& search : searches)
    unless_refused(*search.subject, [&] { comparison.surveys.push_back(conclude(search, request)); });
  if (comparison.surveys.empty()) throw Error(comparison.left_out.front().reason);
  return comparison;
}

std::string recommended_file(Subject& subject, const SurveyRequest& request) {
  std::vector<Variant> variants = allowed_variants(subject, request.engine, request.weights);
  const auto is_cached = [&](const Variant& variant) {
    return variant.basis == Variant::Basis::kHeader ? !subject.weights_path.empty() : variant.is_at_hand;
  };
  if (std::ranges::any_of(variants, is_cached)) std::erase_if(variants, std::not_fn(is_cached));
  Search search{.subject = &subject, .engine = request.engine};
  start_trials(search, subject, std::move(variants), request);
  // The others' probes would go past the budget.
  std::erase_if(search.trials, [](const Trial& trial) { return trial.plan && !trial.plan->fits; });
  if (search.trials.empty()) return "";
  finish_searches({&search, 1}, request);
  const Candidate* best = choose(search, request);
  return best != nullptr && best->variant.basis == Variant::Basis::kListing ? best->variant.identity.name : "";
}

void suggest_smaller(Subject& subject, SurveyRequest request, PlanReport& plan) {
  if (plan.fits) request.request.mode = WeightMode::kResident;
  Search search{.subject = &subject, .engine = request.engine};
  if (!plan.own && !search.engine) search.engine = ExternalEngine::kLlamaCpp;
  start_trials(search, subject, smaller_variants(subject, search.engine, plan.model.bits), request);
  // Speeds matter only to plans within the budget, and the others' could take a while to probe.
  std::erase_if(search.trials, [](const Trial& trial) { return trial.plan && !trial.plan->fits; });
  finish_searches({&search, 1}, request);
  const Candidate* best = choose(search, request);
  if (best == nullptr || !best->report->fits) return;
  const ModelIdentity& model = best->variant.identity;
  std::string name = printable(model.name, 400);
  if (best->variant.basis == Variant::Basis::kRecipe) name = "the model as " + model.precision;
  if (best->variant.quantized_spec) name = "--weights " + best->variant.weights;
  Finding& note = plan.fits ? *std::ranges::find(plan.explanation, "mode", &Finding::code) : plan.explanation.back();
  note.detail += fmt::format("; {} would fit{}, in about {} with a context of {}", name,
                             best->report->own && best->report->own->streamed ? " if read from the disk" : "",
                             format_bytes(best->report->memory.peak_bytes), best->report->context);
}

}  // namespace plimsoll
