#include <algorithm>
#include <memory>

#include "base/fail.h"
#include "device/gpu_drivers.h"
#include "device/gpu_precision.h"
#include "device/nvml.h"
#include "device/system_memory.h"
#include "os/process.h"

namespace plimsoll {
namespace {

Accelerator describe_nvidia_card(const NvmlCard& read, int index) {
  using enum ObservationKind;
  Accelerator card = detected_card("nvidia", "NVML");
  card.index = index;
  card.name = printable(read.name.data());
  card.uuid = printable(read.uuid.data());
  card.unified = read.memory.total == 0;
  if (card.unified) {
    const SystemMemory memory = read_system_memory("/");
    card.memory_bytes = Observed<uint64_t>::exact(memory.total_bytes, "the machine's RAM");
    card.available_bytes = Observed<uint64_t>::available(memory.available_bytes, kObservational, memory.source);
  } else {
    card.memory_bytes = Observed<uint64_t>::exact(read.memory.total, "NVML");
    card.available_bytes =
        Observed<uint64_t>::available(std::min(read.memory.free, read.memory.total), kObservational, "NVML");
  }
  if (read.has_utilization) {
    card.busy = Observed<bool>::available(read.percent.gpu >= kBusyGpuPercent, kObservational,
                                          fmt::format("{}% in use, by NVML", read.percent.gpu));
  }
  if (read.bus_bits > 0 && read.memory_mhz > 0) {
    // NVML gives the clock of any kind of memory as half its transfer rate.
    card.bandwidth_gbs = Observed<double>::available(2.0 * read.memory_mhz * read.bus_bits / 8e3, kEstimated,
                                                     "NVML's bus width and memory clock");
  }
  if (read.cores > 0 && read.core_mhz > 0) {
    card.fp32_tflops = Observed<double>::available(2.0 * read.cores * read.core_mhz / 1e6, kEstimated,
                                                   "NVML's cores and highest clock");
  }
  const uint64_t bytes = card.memory_bytes.value();
  card.precision = read.major > 0 ? nvidia_precision({read.major, read.minor}, bytes) : generic_gpu_precision(bytes);
  return card;
}

std::string nvml_fault(os::ChildOutcome outcome, const NvmlReport& report, double seconds) {
  switch (outcome) {
    case os::ChildOutcome::kAnswered:
      return report.error[0] == '\0' ? "" : fmt::format("failed ({})", printable(report.error.data()));
    case os::ChildOutcome::kCrashed: return "crashed";
    case os::ChildOutcome::kTimedOut: return fmt::format("did not answer within PLIMSOLL_GPU_TIMEOUT, {:g} s", seconds);
    case os::ChildOutcome::kNotStarted: break;
  }
  return "could not be asked, since no process could be started";
}

}  // namespace

std::vector<Accelerator> read_nvidia_cards(double seconds, std::vector<Finding>& findings) {
  const auto report = std::make_unique<NvmlReport>();
  const auto fill = [&] { read_nvml(*report); };
  const os::ChildOutcome outcome = os::fill_in_child(std::as_writable_bytes(std::span(report.get(), 1)), fill, seconds);
  if (const std::string fault = nvml_fault(outcome, *report, seconds); !fault.empty()) {
    findings.push_back({Finding::Level::kWarning, "gpu_driver_failed",
                        fmt::format("NVIDIA's driver {}, so its cards are left out; check nvidia-smi", fault)});
    return {};
  }
  std::vector<Accelerator> cards;
  for (size_t index = 0; index < report->count; ++index) {
    const NvmlCard& read = report->cards.at(index);
    if (read.error[0] != '\0') {
      findings.push_back({Finding::Level::kWarning, "gpu_unreadable",
                          fmt::format("NVIDIA card {} cannot be read ({}), so it is left out; check nvidia-smi", index,
                                      printable(read.error.data()))});
    } else if (read.partitioned) {
      findings.push_back({Finding::Level::kWarning, "gpu_partitioned",
                          fmt::format("NVIDIA card {} is divided by MIG, so it is left out; plan for a slice with "
                                      "--device and --vram",
                                      index)});
    } else {
      cards.push_back(describe_nvidia_card(read, static_cast<int>(index)));
    }
  }
  return cards;
}

}  // namespace plimsoll
