// `profile`: a run, or bench's two tests, with where the time went.

#include <memory>
#include <nlohmann/json.hpp>

#include "api/measuring.h"
#include "base/fail.h"
#include "cli/chat_input.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/draft_flags.h"
#include "cli/generation_flags.h"
#include "cli/input.h"
#include "cli/json_reports.h"
#include "cli/profile/report.h"
#include "cli/run_recorder.h"
#include "cli/setup.h"
#include "cli/text_reports.h"
#include "os/process_memory.h"
#include "os/signals.h"

namespace plimsoll {
namespace {

struct ProfileFlags {
  std::optional<std::string> html_file;
  std::optional<std::string> trace_file;
  std::optional<int> prefill_tokens;
  std::optional<int> depth;
};

void check_profile_flags(const Arguments& arguments, const ProfileFlags& flags) {
  check_template_flags(arguments);
  if (has_input(arguments) && (flags.prefill_tokens || flags.depth)) {
    fail(ErrorKind::kUsage, "usage", "--prefill and -d make up their own tokens; drop them, or drop the prompt");
  }
  if (!has_input(arguments) &&
      (arguments.raw || arguments.system || arguments.chat_template_file || arguments.thinking ||
       !arguments.stop_strings.empty() || arguments.request.draft.is_on())) {
    fail(ErrorKind::kUsage, "usage",
         "--raw, --system, --think, --chat-template, --stop and --draft need a prompt; give one with -p TEXT or -f "
         "FILE");
  }
  if (flags.html_file && flags.trace_file && are_one_file(*flags.html_file, *flags.trace_file)) {
    fail(ErrorKind::kUsage, "usage", "--html and --trace name the same file; give each its own");
  }
  for (const std::optional<std::string>& output : {flags.html_file, flags.trace_file}) {
    if (output) check_output(*output, arguments);
  }
}

/// What the two kinds of profile share, from the plan to the reports.
class Profiling {
 public:
  Profiling(const Arguments& arguments, const ProfileFlags& flags, Model& model, PlanRequest request,
            const Workload& workload)
      : arguments_(arguments), flags_(flags), model_(model) {
    request.extra_bytes += ProfileRecorder::resident_bytes(*model.spec(), flags.trace_file.has_value());
    run_ = plan_here(arguments, model, std::move(request), workload);
  }

  PlannedRun& run() { return run_; }

  /// Loads the model for `work`, which returns its GenerateProfile, and unloads it to make room for the reports.
  template <class Work>
  ProfileReport measure(const Work& work) {
    ProfileReport report{run_, detect_device().name, measure_limits(run_.plan, *run_.kernels)};
    Session session(model_, run_, show_loading());
    ProfileRecorder recorder(session.engine(), flags_.trace_file.has_value());
    profile_ = work(session, recorder);
    recording_ = recorder.take();
    report.measured = {session.load_ms(), tokens_per_second(profile_.prefill.tokens, profile_.prefill_ms),
                       tokens_per_second(profile_.decode.tokens, profile_.decode_ms), os::peak_resident_bytes(),
                       os::disk_read_bytes()};
    const auto analyse = [&](Phase phase, const PhaseProfile& timed, const PhaseRecording& record) {
      if (timed.tokens == 0 || !run_.plan.predicted) return;
      report.phases.push_back(analyse_phase(phase, timed, record, *run_.plan.predicted, report.limits));
    };
    analyse(Phase::kPrefill, profile_.prefill, recording_.prefill);
    analyse(Phase::kDecode, profile_.decode, recording_.decode);
    return report;
  }

  /// `print_as_json` gets the fields that the profile adds.
  template <class PrintAsJson>
  void publish(ProfileReport report, const PrintAsJson& print_as_json) const {
    if (const Plan& plan = run_.plan; plan.predicted)
      report.advice = advise(*plan.inputs, plan.program.config.context, plan.predicted->workload);
    // The text comes first, so that a full disk does not lose it. JSON comes last, since a failure is a document too.
    if (!arguments_.json) print_result(profile_text(report));
    if (flags_.html_file) {
      OutputFile file(*flags_.html_file,
                      has_input(arguments_) ? OutputFile::Readers::kOwner : OutputFile::Readers::kUsual);
      write_profile_page(report, file);
    }
    if (flags_.trace_file) {
      OutputFile file(*flags_.trace_file);
      write_trace(recording_, run_.model.name, file);
    }
    if (arguments_.json) print_as_json(profile_json(report));
    if (recording_.dropped_events > 0) {
      print_note(fmt::format("the trace holds the first {} steps, and not the {} after them\n",
                             recording_.events.size(), recording_.dropped_events));
    }
    print_note(disk_summary(profile_) + predicted_beside_measured(run_.plan, report.measured));
  }

 private:
  const Arguments& arguments_;
  const ProfileFlags& flags_;
  Model& model_;
  PlannedRun run_;
  GenerateProfile profile_;
  Recording recording_;
};

int profile_prompt(const Arguments& arguments, const ProfileFlags& flags) {
  Model model = open_model(arguments);
  GenerateOptions options = generate_options(arguments, model);
  options.on_text = nullptr;
  const std::vector<Token> prompt = read_prompt(arguments, model);
  Profiling profiling(arguments, flags, model, request_to_answer(arguments, prompt),
                      workload_to_answer(arguments, prompt));
  if (!announce(arguments, model, profiling.run())) return kDoesNotFitStatus;

  RunRecorder history("profile", model, profiling.run());
  Generation generation;
  ProfileReport report = profiling.measure([&](Session& session, ProfileRecorder& recorder) {
    const os::InterruptGuard guard;
    options.interrupt = &os::InterruptGuard::pressed();
    recorder.start_generation(static_cast<int>(prompt.size()));
    generation = session.generate(prompt, options);
    recorder.stop();
    profiling.run().predict_for(workload_of(generation, prompt));
    return generation.profile;
  });
  constexpr size_t kShownAnswerBytes = 16384;
  const bool has_text = model.find_tokenizer() != nullptr;
  const bool is_cut = generation.text.size() > kShownAnswerBytes;
  if (has_text) report.answer = generation.text.substr(0, kShownAnswerBytes) + (is_cut ? " [...]" : "");
  profiling.publish(report, [&](const Json& more) {
    print_generation_json(generation, prompt, options.sampling, has_text, profiling.run(), report.measured, &more);
  });
  if (generation.draft) print_note(draft_summary(*generation.draft, generation.profile.decode.tokens));
  history.keep(profiling.run(), generation.profile, report.measured);
  return 0;
}

int profile_random_tokens(const Arguments& arguments, const ProfileFlags& flags) {
  Workload workload;
  workload.prefill_tokens = flags.prefill_tokens.value_or(workload.prefill_tokens);
  workload.decode_tokens = arguments.max_tokens.value_or(workload.decode_tokens);
  workload.prefill_depth = workload.decode_depth = flags.depth.value_or(0);
  workload.sequences = arguments.request.parallel;
  if (workload.prefill_tokens == 0 && workload.decode_tokens == 0) {
    fail(ErrorKind::kUsage, "usage", "--prefill 0 and -n 0 leave nothing to time; raise one of them");
  }
  Model model = open_model(arguments);
  PlanRequest request = arguments.request;
  request.needed_context = workload.context();
  request.only_needed_context = true;
  request.snapshots = workload.decode_depth > 0 ? 1 : 0;  // Both tests start from one filling of the context.
  Profiling profiling(arguments, flags, model, request, workload);
  if (!announce(arguments, model, profiling.run())) return kDoesNotFitStatus;
  print_note("with no prompt, this times bench's tests on random tokens, without sampling\n");

  RunRecorder history("profile", model, profiling.run());
  BenchResult result;
  const ProfileReport report = profiling.measure([&](Session& session, ProfileRecorder& recorder) {
    result = bench(session.engine(), workload, 1,
                   [&](std::optional<Phase> phase) { phase ? recorder.start(*phase) : recorder.stop(); });
    return result.profile;
  });
  profiling.publish(report,
                    [&](const Json& more) { print_bench_json(result, profiling.run(), report.measured, &more); });
  history.keep(profiling.run(), result, report.measured);
  return 0;
}

}  // namespace

void declare_profile_command(CommandLine& line, Arguments& to) {
  const auto flags = std::make_shared<ProfileFlags>();
  const auto run = [flags](const Arguments& arguments) {
    check_profile_flags(arguments, *flags);
    return has_input(arguments) ? profile_prompt(arguments, *flags) : profile_random_tokens(arguments, *flags);
  };
  Command profile = add_command(line, to, "profile", "Show where a run's time goes, against this machine's limits", run,
                                "  plimsoll profile model.gguf\n"
                                "  plimsoll profile model.gguf -p \"Why is the sky blue?\" -n 64 --html profile.html\n"
                                "  plimsoll profile model.gguf --prefill 256 -n 32 -d 4096 --trace trace.json");
  add_model(profile, to);
  profile
      .text("--html", "FILE", flags->html_file, "Write a page with a roofline plot, time by layer and the memory map")
      .text("--trace", "FILE", flags->trace_file, "Write each step's time, for Perfetto");
  add_probe_flag(profile, to);
  add_input_flags(profile, to);
  add_token_flag(profile, to);
  add_template_flags(profile, to);
  add_generation_flags(profile, to);
  constexpr int kMost = PlanRequest::kLargestContext;
  profile.group("With no prompt: bench's tests, where -n is the tokens of decode (default 128)")
      .count("--prefill", flags->prefill_tokens, 0, kMost, "Tokens of prefill; 0 skips it (default 512)")
      .count("-d", flags->depth, 0, kMost, "Tokens of context before each test (default 0)");
  add_planning_flags(profile, to);
}

}  // namespace plimsoll
