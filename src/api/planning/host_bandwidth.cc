#include "api/planning/host_bandwidth.h"

#include "backends/cpu/kernels/kernel_set.h"
#include "base/units.h"
#include "tune/calibration_store.h"

namespace plimsoll {

Observed<double> measure_host_bandwidth(const RunOptions& options, const Device& device, uint64_t room_bytes,
                                        std::vector<Finding>& findings) {
  const uint64_t cache_bytes = device.l3_bytes.has_value() ? device.l3_bytes.value() : 0;
  const Probe probe{.kind = Probe::Kind::kRead, .working_set = probe_working_set(room_bytes / 2, cache_bytes)};
  if (probe.working_set < 2 * cache_bytes) {
    return Observed<double>::unavailable("too little memory is free to read past the CPU's cache");
  }
  const int threads = options.request.threads.value_or(device.threads);
  const Calibration rates = calibrate({&probe, 1}, device, select_kernels(),
                                      {plimsoll_home(), threads, options.probe_again, false}, findings);
  return Observed<double>::available(
      rates.at(probe.key()) / 1e9, ObservationKind::kObservational,
      fmt::format("reading {} on {} thread(s)", format_bytes(probe.working_set), threads));
}

}  // namespace plimsoll
