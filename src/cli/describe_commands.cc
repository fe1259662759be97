// `inspect`, `device` and `plan`, which load no weights.

#include "base/arithmetic.h"
#include "base/units.h"
#include "cli/console.h"
#include "cli/json_reports.h"
#include "cli/setup.h"
#include "cli/text_reports.h"
#include "kernels/kernel_set.h"
#include "tune/calibration_store.h"

namespace plimsoll {
namespace {

Observed<double> measure_bandwidth(const Arguments& arguments, const Device& device, const KernelSet& kernels) {
  const uint64_t cache_bytes = device.l3_bytes.has_value() ? device.l3_bytes.value() : 0;
  const Probe probe{.kind = Probe::Kind::kRead,
                    .working_set = probe_working_set(device.available_bytes / 2, cache_bytes)};
  if (probe.working_set < 2 * cache_bytes) {
    return Observed<double>::unavailable("too little memory is free to read past the CPU's cache");
  }
  const int threads = arguments.request.threads.value_or(device.threads);
  std::vector<Finding> findings;
  const Calibration rates =
      calibrate({&probe, 1}, device, kernels, {plimsoll_home(), threads, arguments.probe_again}, findings);
  for (const Finding& finding : findings) print_note("warning: " + finding.detail + "\n");
  return Observed<double>::available(
      rates.at(probe.key()) / 1e9, ObservationKind::kObservational,
      fmt::format("reading {} on {} thread(s)", format_bytes(probe.working_set), threads));
}

}  // namespace

int inspect_command(const Arguments& arguments) {
  const Inspection inspection = inspect(ModelLocation(arguments.model, show_downloads()).open_headers());
  arguments.json ? print_inspection_json(inspection) : print_result(inspection_report(inspection));
  return 0;
}

int device_command(const Arguments& arguments) {
  const Device device = detect_device();
  const KernelSet& kernels = select_kernels();
  const Observed<double> bandwidth = measure_bandwidth(arguments, device, kernels);
  arguments.json ? print_device_json(device, kernels, bandwidth)
                 : print_result(device_report(device, kernels, bandwidth));
  return 0;
}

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

}  // namespace plimsoll
