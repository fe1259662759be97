#include "cli/setup.h"

#include "api/draft/draft_source.h"
#include "api/quantizing.h"
#include "api/weight_names.h"
#include "base/fail.h"
#include "base/units.h"
#include "cli/console.h"
#include "cli/input.h"
#include "cli/model_choice.h"
#include "cli/plan_json.h"
#include "cli/plan_text.h"

namespace plimsoll {

OnDownload show_downloads() {
  return [bar = ProgressBar()](const DownloadProgress& progress) mutable {
    if (progress.stage == DownloadProgress::Stage::kWaiting) return print_note(progress.file + "\n");
    const bool is_check = progress.stage == DownloadProgress::Stage::kChecking;
    bar.update((is_check ? "checking " : "downloading ") + progress.file, progress.done_bytes, progress.total_bytes);
  };
}

OnLoadProgress show_loading() {
  return [bar = ProgressBar()](uint64_t done, uint64_t total) mutable { bar.update("loading", done, total); };
}

namespace {

OnDownload downloads_of(const Arguments& arguments) {
  if (!arguments.on_progress) return show_downloads();
  return [tell = arguments.on_progress](const DownloadProgress& progress) {
    if (progress.stage != DownloadProgress::Stage::kDownloading) return;
    tell("downloading", progress.done_bytes, progress.total_bytes);
  };
}

}  // namespace

WeightCacheOptions weight_cache_options(const Arguments& arguments) {
  using enum WeightCacheOptions::Use;
  const std::string& use = arguments.weights_cache;
  return {use == "auto" ? kAuto
          : use == "on" ? kOn
                        : kOff,
          [bar = ProgressBar(), tell = arguments.on_progress](uint64_t done, uint64_t total) mutable {
            if (tell) return tell("quantizing", done, total);
            bar.update("quantizing", done, total);
          }};
}

Model open_model(const Arguments& arguments) {
  ModelOptions options{.on_download = downloads_of(arguments)};
  const bool is_share = !arguments.memory || arguments.memory->find('%') != std::string::npos;
  options.budget_bytes = is_share ? detect_device().available_bytes : parse_size(*arguments.memory, 0);
  if (arguments.chat_template_file) {
    options.chat_template = read_template_file(*arguments.chat_template_file);
    if (options.chat_template->usual.value_or("").find("messages") == std::string::npos) {
      fail(ErrorKind::kUsage, "bad_template",
           "{} never uses `messages`, so the model would not see the prompt; give a Jinja chat template",
           *arguments.chat_template_file);
    }
  }
  Model model(model_to_load(arguments, options.on_download), options);
  if (names_a_precision(arguments.weights_name) && asked_precision(*model.spec(), arguments.weights_name) == nullptr) {
    const ModelIdentity identity = identity_of(model);
    if (!has_precision(identity, arguments.weights_name)) fail_other_precision(identity, arguments.weights_name);
  }
  return model;
}

PlannedRun plan_here(const Arguments& arguments, const Model& model, PlanRequest request, const Workload& workload,
                     TextUse text_use) {
  const Device device = detect_device();
  if (arguments.memory) request.budget_bytes = parse_size(*arguments.memory, device.available_bytes);
  request.kv = own_kv_type(arguments.kv_name);
  request.stop_bytes = extra_stop_bytes(arguments.stop_strings);
  const SavedPlan* saved = arguments.saved_plan.get();
  std::string weights = arguments.weights_name;
  if (saved != nullptr) {
    saved->check_model(identity_of(model));
    weights = saved->fixed_weights(weights, model.spec().get());
    request = saved->fix(request, device);
  }
  std::shared_ptr<DraftFiles> draft_files = open_draft(request, model, downloads_of(arguments));
  PlannedRun run = plan_weights(model, device, request, workload, {text_use, arguments.probe_again, arguments.min_tps},
                                weights, weight_cache_options(arguments));
  run.draft_files = std::move(draft_files);
  if (saved != nullptr) saved->explain(run.plan.explanation, run.plan.memory.peak_bytes, run.plan.budget_bytes);
  if (saved != nullptr && saved->draft.is_on() && !run.plan.draft.is_on()) {
    add_note(run.plan.explanation, {Finding::Level::kWarning, "draft_unused",
                                    "this command does not draft, so the saved plan's --draft is left out"});
  }
  return run;
}

bool announce(const Arguments& arguments, const Model& model, const PlannedRun& run) {
  if (run.plan.fits) {
    print_note(plan_summary(report_of(run)));
    return true;
  }
  if (arguments.json) print_plan_json(report_of(run));
  std::string line = "plimsoll: " + run.plan.explanation.back().detail;
  const std::optional<HubReference> on_hub = hub_reference_of(model.name());
  if (on_hub && model.checkpoint().format == ArtifactFormat::kGguf) {
    line += fmt::format("; `plimsoll plan {}` compares its quantizations", on_hub->repository);
  }
  print_note(line + "\n");
  return false;
}

void check_text_length(const Arguments& arguments, const Model& model, std::string_view text) {
  const uint64_t context = arguments.request.context.value_or(model.spec()->trained_context);
  if (text.size() > context * model.tokenizer().longest_piece_bytes()) {
    fail(ErrorKind::kDoesNotFit, "context_length_exceeded",
         "a text of {} cannot fit a context of {} tokens; shorten it or raise --ctx", format_bytes(text.size()),
         context);
  }
  const uint64_t available = detect_device().available_bytes;
  const uint64_t budget = arguments.memory ? parse_size(*arguments.memory, available) : available;
  const uint64_t needed = template_memory_limit(text.size()) + Tokenizer::encode_peak_bytes(text.size());
  // Every plan has room for a short text, so if that does not fit, the plan says so better.
  if (needed > Probe::kLeastBytes && model.overhead().held_bytes + needed > budget) {
    fail(ErrorKind::kDoesNotFit, "text_too_long",
         "tokenizing {} of text could take {}, past the budget; shorten it or raise --memory",
         format_bytes(text.size()), format_bytes(needed));
  }
}

}  // namespace plimsoll
