// `device`: what this machine has.

#include "base/arithmetic.h"
#include "base/units.h"
#include "cli/commands.h"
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

int device_command(const Arguments& arguments) {
  const Device device = detect_device();
  const KernelSet& kernels = select_kernels();
  const Observed<double> bandwidth = measure_bandwidth(arguments, device, kernels);
  arguments.json ? print_device_json(device, kernels, bandwidth)
                 : print_result(device_report(device, kernels, bandwidth));
  return 0;
}

}  // namespace

void declare_device_command(CommandLine& line, Arguments& to) {
  Command device = add_command(line, to, "device", "Show this machine's memory, cores and bandwidth", device_command,
                               "  plimsoll device\n  plimsoll device --probe --json");
  add_probe_flag(device, to);
  add_threads_flag(device, to);
}

}  // namespace plimsoll
