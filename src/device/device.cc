#include "device/device.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "device/accelerator.h"
#include "device/cgroup.h"
#include "device/cpu_topology.h"
#include "device/system_files.h"
#include "device/system_memory.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

void choose_threads(Device& device, const CpuTopology& cpu, std::optional<double> quota) {
  device.threads = cpu.usable_cores;
  device.threads_reason = cpu.usable_cores == cpu.physical_cores
                              ? "one for each physical core"
                              : fmt::format("the affinity mask's {} of {} cores", cpu.usable_cores, cpu.physical_cores);
  if (quota && *quota < device.threads) {
    // Rounded down: one thread that is throttled stalls all the others at the next barrier.
    device.threads = std::max(1, static_cast<int>(*quota));
    device.threads_reason = fmt::format("the container's quota of {:g} CPU{}", *quota, *quota == 1 ? "" : "s");
  }
}

PrecisionCapabilities cpu_precision(const fs::path& root, uint64_t available_bytes) {
  const std::string cpuinfo = read_text(root / "proc/cpuinfo", 16 * kKiB);  // The first CPU speaks for all.
  const std::vector<std::string_view> words = split(cpuinfo, " \t\n");
  const auto has = [&](std::string_view flag) { return std::find(words.begin(), words.end(), flag) != words.end(); };

  PrecisionCapabilities precision = PrecisionCapabilities::cpu(available_bytes / kMiB);
  std::vector<Precision>& supported = precision.supported;
  if (has("avx512_bf16") || has("bf16")) supported.insert(supported.end() - 1, Precision::BF16);
  if (has("f16c") || has("asimdhp")) supported.insert(supported.end() - 1, Precision::FP16);
  return precision;
}

}  // namespace

Device describe_device(const CpuTopology& cpu, const fs::path& root) {
  const SystemMemory memory = read_system_memory(root);
  Device device{.name = cpu.name,
                .memory_bytes = memory.total_bytes,
                .available_bytes = memory.available_bytes,
                .available_source = memory.source,
                .physical_cores = cpu.physical_cores,
                .logical_cpus = cpu.logical_cpus,
                .l2_bytes = cpu.l2_bytes,
                .l3_bytes = cpu.l3_bytes,
                .huge_page_bytes = read_huge_page_bytes(root),
                .precision = cpu_precision(root, memory.available_bytes)};
  choose_threads(device, cpu, cgroup_cpu_quota(root));
  return device;
}

Device detect_device() { return describe_device(read_cpu_topology(), "/"); }

PrecisionCapabilities PrecisionCapabilities::detect() {
  std::vector<Finding> ignored;
  const std::vector<Accelerator> gpus = detect_accelerators(ignored);
  const auto rank = [](const Accelerator& gpu) { return std::pair(!gpu.unified, gpu.precision.vram_mb); };
  if (!gpus.empty()) return std::ranges::max_element(gpus, {}, rank)->precision;
  return cpu_precision("/", read_system_memory("/").available_bytes);
}

fs::path plimsoll_home() {
  if (fs::path chosen = path_from_environment("PLIMSOLL_HOME"); !chosen.empty()) return chosen;
  // The XDG specification has relative paths ignored.
  if (const fs::path state = path_from_environment("XDG_STATE_HOME"); state.is_absolute()) return state / "plimsoll";
  const fs::path home = path_from_environment("HOME");
  return home.empty() ? home : home / ".local/state/plimsoll";
}

}  // namespace plimsoll
