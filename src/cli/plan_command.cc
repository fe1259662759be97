// `plan`: what fits, how fast, and why. It loads no weights.

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_reports.h"
#include "cli/setup.h"
#include "cli/text_reports.h"

namespace plimsoll {
namespace {

int plan_command(const Arguments& arguments) {
  const Model model = open_model(arguments);
  PlanRequest request = arguments.request;
  Workload workload = arguments.workload();
  // The default workload is only an example, so it shrinks to the context; a depth that was asked for must fit.
  request.needed_context = workload.prefill_depth > 0 ? context_for(workload) : 0;
  request.wanted_context = context_for(workload);
  PlannedRun run = plan_here(arguments, model, request, workload);
  if (run.plan.fits) {
    const int context = run.plan.program.choices.context;
    workload.prefill_tokens = std::min(workload.prefill_tokens, context);
    workload.decode_tokens = std::min(workload.decode_tokens, context);
    run.predict_for(workload);
  }
  arguments.json ? print_plan_json(run) : print_result(plan_report(model, run));
  if (run.plan.fits) return 0;
  print_note("plimsoll: " + run.plan.explanation.back().detail + "\n");
  return kDoesNotFitStatus;
}

}  // namespace

void declare_plan_command(CommandLine& line, Arguments& to) {
  Command plan = add_command(line, to, "plan", "Say what fits, how fast, and why; loads no weights", plan_command,
                             "  plimsoll plan HuggingFaceTB/SmolLM2-135M-Instruct\n"
                             "  plimsoll plan model.gguf --memory 4G --ctx 32k -d 16k");
  add_model(plan, to);
  add_workload_flags(plan, to);
  add_planning_flags(plan, to);
}

}  // namespace plimsoll
