#include "cli/own_server.h"

#include <atomic>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <tuple>

#include "api/saved_plan.h"
#include "base/arithmetic.h"
#include "base/ascii.h"
#include "cli/console.h"
#include "cli/plan_json.h"
#include "cli/setup.h"
#include "hub/disk.h"
#include "os/memory.h"
#include "os/signals.h"
#include "os/terminal.h"
#include "serve/limits.h"
#include "serve/server.h"

namespace plimsoll {
namespace {

/// A coding agent's first prompt alone can be 20,000 tokens.
constexpr int kAgentContext = 32768;
constexpr int kChatContext = 8192;
constexpr int kMostChosenSequences = 4;

std::atomic<serve::Server*> running_server;

/// Runs as a signal handler.
void stop_running_server() {
  static constinit std::atomic<bool> was_signalled = false;
  if (!was_signalled.exchange(true))
    std::ignore = os::write_to(os::Stream::kErrors, "finishing the requests in hand; a second signal stops them\n");
  running_server.load()->stop();
}

std::string last_name_in(const std::string& path_text) {
  const std::filesystem::path path = std::filesystem::absolute(path_text).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename();
}

/// Clients show and store it, so a local model goes by its file's name and not by its whole path.
std::string served_name(const Model& model) {
  return is_local_path(model.name()) ? last_name_in(model.name()) : model.name();
}

/// A path that the user gave may be relative, so it is known by its text. Any other is absolute, and may have spaces.
std::string without_folders(std::string text, const std::vector<std::string>& given_paths) {
  for (const std::string& path : given_paths) {
    if (path.find('/') == std::string::npos) continue;
    const std::string name = last_name_in(path);
    for (size_t at = text.find(path); at != std::string::npos; at = text.find(path, at + name.size()))
      text.replace(at, path.size(), name);
  }
  for (size_t at = text.find('/'); at != std::string::npos; at = text.find('/', at + 1)) {
    const bool starts_word = at == 0 || std::string_view(" \"'(=").find(text[at - 1]) != std::string_view::npos;
    if (starts_word && text[at + 1] != ' ') return text.erase(at, text.rfind('/') + 1 - at);
  }
  return text;
}

void remove_folders(Json& json, const std::vector<std::string>& given_paths) {
  if (json.is_string()) json = without_folders(json.get<std::string>(), given_paths);
  if (!json.is_structured()) return;
  for (Json& member : json) remove_folders(member, given_paths);
}

std::string plan_for_clients(const Arguments& arguments, const Model& model, const PlannedRun& run) {
  const PlanReport report = report_of(run);
  std::vector<std::string> given_paths = {model.name(), arguments.saved_plan ? arguments.saved_plan->file : "",
                                          report.own ? report.own->draft.source : ""};
  std::erase_if(given_paths, [](const std::string& path) { return !is_local_path(path); });
  Json document = plan_json(report);
  remove_folders(document, given_paths);
  return dump_json(document, -1);
}

/// More sequences share each pass, and keep more conversations cached. They may take half of what one leaves free.
int affordable_sequences(const Plan& single, uint64_t bytes_outside_layout) {
  const MemoryPlan& memory = single.memory;
  const uint64_t each = memory.kv_cache_bytes + memory.state_bytes + memory.snapshot_bytes + bytes_outside_layout;
  const uint64_t spare = excess_of(single.budget_bytes, memory.peak_bytes) / 2;
  return static_cast<int>(std::min<uint64_t>(kMostChosenSequences, 1 + spare / each));
}

/// Whether memory would be better spent on snapshots, without which every turn starts from the beginning, or on
/// weights.
bool needs_memory_more_than_context(const Plan& plan) {
  const RunConfig& config = plan.program.config;
  const bool lacks_snapshots = plan.program.layout.slot_bytes > 0 && config.snapshots == 0;
  return plan.fits && (lacks_snapshots || config.streaming.mode != WeightMode::kResident);
}

PlannedRun plan_to_serve(const Arguments& arguments, const Model& model, int queue) {
  PlanRequest request = arguments.request;
  request.wanted_context = kAgentContext;
  request.work_bytes = [&](const RunConfig& config) {
    return serve::serving_bytes(config, model.spec()->vocabulary, queue);
  };
  const int context = request.context.value_or(model.spec()->trained_context);
  const Workload workload{.prefill_tokens = std::clamp(context / 2, 1, Workload().prefill_tokens),
                          .decode_tokens = std::clamp(context / 2, 1, Workload().decode_tokens)};
  PlannedRun run = plan_here(arguments, model, request, workload);
  while (needs_memory_more_than_context(run.plan) && !request.context && !arguments.saved_plan &&
         request.wanted_context > kChatContext) {
    request.wanted_context /= 2;
    run = plan_here(arguments, model, request, workload);
  }
  if (arguments.parallel_is_set || arguments.saved_plan || !run.plan.fits) return run;

  RunConfig pair = run.plan.program.config;
  pair.parallel = 2;
  request.parallel =
      affordable_sequences(run.plan, request.work_bytes(pair) - request.work_bytes(run.plan.program.config));
  if (request.parallel > 1) {
    PlannedRun wider = plan_here(arguments, model, request, workload);
    const RunConfig& config = wider.plan.program.config;
    const bool gives_up_nothing =
        config.context == pair.context && config.streaming.mode == pair.streaming.mode && wider.weights == run.weights;
    if (wider.plan.fits && gives_up_nothing) run = std::move(wider);
  }
  add_note(run.plan.explanation,
           {Finding::Level::kInfo, "parallel",
            fmt::format("{} at once: up to {}, within half of the memory that one leaves free; --parallel sets it",
                        run.plan.program.config.parallel, kMostChosenSequences)});
  return run;
}

void warn_if_it_cannot_chat(const Model& model) {
  std::string cause = "the model has no chat template";
  try {
    if (model.chat_template() != nullptr) return;
  } catch (const Error& error) {
    cause = cause_of(error);
  }
  print_note(fmt::format("warning: {}, so only /v1/completions will work; --chat-template gives one\n", cause));
}

serve::ServerOptions server_options(const Arguments& arguments, const OwnServerFlags& flags,
                                    const os::ListeningSocket& listener) {
  serve::ServerOptions options{.enable_thinking = arguments.thinking,
                               .access = {.hosts = flags.hosts, .origins = flags.origins}};
  if (arguments.api_key) options.access.api_keys = split_keys(*arguments.api_key);
  options.access.hosts.push_back(lower_ascii(arguments.host));
  // On a network it goes by names that it cannot know, and a page that borrowed one would still lack the key.
  options.access.takes_any_host = arguments.api_key && !listener.is_on_loopback();
  if (flags.queue) options.queue = *flags.queue;
  if (flags.timeout_seconds) options.patience = std::chrono::seconds(*flags.timeout_seconds);
  return options;
}

}  // namespace

std::vector<std::string> split_keys(std::string_view keys) {
  std::vector<std::string> all(1);
  for (const char letter : keys) letter == ',' ? void(all.emplace_back()) : all.back().push_back(letter);
  return all;
}

void warn_of_open_port(const std::string& host) {
  print_note(fmt::format("warning: without --api-key, anyone who can reach {} can use the model\n", host));
}

int serve_on_own_engine(const Arguments& arguments, const OwnServerFlags& flags) {
  os::share_one_heap();
  const os::ListeningSocket listener(arguments.host, arguments.port);
  serve::ServerOptions options = server_options(arguments, flags, listener);
  Model model = open_model(arguments);
  if (!arguments.ignore_unsupported) model.defaults().refuse_unsupported();
  model.tokenizer();  // Or it says why there is none.
  PlannedRun run = plan_to_serve(arguments, model, options.queue);
  if (!announce(arguments, model, run)) return kDoesNotFitStatus;
  warn_if_it_cannot_chat(model);
  if (!arguments.api_key && !listener.is_on_loopback()) warn_of_open_port(arguments.host);

  options.model_id = served_name(model);
  options.log = print_note;
  options.planned_peak_bytes = run.plan.memory.peak_bytes;
  options.plan_document = [&](const Workload& workload) {
    run.predict_for(workload);
    return plan_for_clients(arguments, model, run);
  };
  Session session(model, run, show_loading());
  serve::Server server(model, session.engine(), listener, options);
  running_server = &server;
  const os::StopSignals signals(stop_running_server);
  if (arguments.json) {
    Json document = plan_json(report_of(run));
    document["url"] = listener.url();
    print_json(document);
  }
  print_note(fmt::format("listening on {}\n", listener.url()));
  os::survive_broken_pipes();  // Whoever read that line may have closed the pipe.
  server.run();
  return 0;
}

}  // namespace plimsoll
