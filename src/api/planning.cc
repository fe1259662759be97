#include "api/planning.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "device/process_memory.h"
#include "kernels/kernel_set.h"
#include "text/sampler.h"
#include "tune/calibration_store.h"

#if defined(__GLIBC__)
#include <malloc.h>
#endif

namespace plimsoll {
namespace {

/// A token's id in the prompt, the history and the answer, and its log-probability.
constexpr uint64_t kBytesPerToken = 32;
/// The code that has not run yet when the plan is made.
constexpr uint64_t kUntouchedCodeBytes = 2 * kMiB;

/// What a chat holds at most: the messages, and then the render or the text being tokenized.
uint64_t chat_bytes(int context) {
  const uint64_t text = chat_text_limit(context);
  return 3 * text + template_memory_limit(text) + Tokenizer::encode_peak_bytes(text);
}

RuntimeNeeds runtime_needs(const Model& model, TextUse text_use) {
  RuntimeNeeds needs{.held_bytes = model.held_bytes(), .setup_peak_bytes = model.opening_peak_bytes()};
  // Those bounds depend on the model alone, so a plan is the same from run to run. Where this process has already
  // gone past them (other libraries, a very long prompt), the plan follows it.
#if defined(__GLIBC__)
  ::malloc_trim(0);
#endif
  needs.held_bytes = std::max(needs.held_bytes, round_up(resident_bytes() + kUntouchedCodeBytes, kMiB));
  needs.setup_peak_bytes = std::max(needs.setup_peak_bytes, round_up(peak_resident_bytes(), kMiB));

  needs.held_bytes += Sampler::resident_bytes(model.spec()->vocabulary);
  const Tokenizer* tokenizer = model.find_tokenizer();
  needs.bytes_per_context_token = kBytesPerToken + (tokenizer == nullptr ? 0 : tokenizer->longest_piece_bytes());
  if (text_use == TextUse::kChat) {
    needs.held_bytes += chat_bytes(0);
    needs.bytes_per_context_token += chat_bytes(1) - chat_bytes(0);
  }
  return needs;
}

}  // namespace

// Prose has about four bytes a token, and indented code six.
uint64_t chat_text_limit(int context) { return 4 * kKiB + uint64_t{8} * context; }

uint64_t template_memory_limit(uint64_t text_bytes) { return 2 * kMiB + 8 * text_bytes; }

void PlannedRun::predict_for(const Workload& workload) {
  plan.predicted = predict(plan.program, calibration, plan.probe_working_set, workload);
}

PlannedRun plan_run(const Model& model, const Device& device, const PlanRequest& request, const Workload& workload,
                    const PlanningOptions& options) {
  PlannedRun run{.kernels = &select_kernels()};
  run.plan = make_plan(model.spec(), device, runtime_needs(model, options.text_use), request);
  if (!run.plan.fits) return run;
  const Program& program = run.plan.program;
  run.calibration = calibrate(probes_for(program, run.plan.probe_working_set), device, *run.kernels,
                              {plimsoll_home(), program.choices.threads, options.probe_again}, run.plan.explanation);
  run.predict_for(workload);
  return run;
}

}  // namespace plimsoll
