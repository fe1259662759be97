#include "device/nvml.h"

#include <cstdio>

#include "os/dynamic_library.h"

namespace plimsoll {
namespace {

// From nvml.h, which a build does not need.
constexpr int kNvmlSuccess = 0;
constexpr int kNvmlNotSupported = 3;
constexpr int kNvmlNoPermission = 4;
constexpr int kNvmlDriverNotLoaded = 9;
constexpr int kNvmlFunctionNotFound = 13;
constexpr int kNvmlClockSm = 1;
constexpr int kNvmlClockMemory = 2;

struct NvmlLibrary {
  void* handle;

  /// The arguments must have exactly the types that nvml.h declares. Older drivers lack some of the functions.
  template <class... Args>
  int operator()(const char* name, Args... args) const {
    const auto function = reinterpret_cast<int (*)(Args...)>(os::find_symbol(handle, name));
    return function == nullptr ? kNvmlFunctionNotFound : function(args...);
  }

  NvmlText describe(int status) const {
    const auto function = reinterpret_cast<const char* (*)(int)>(os::find_symbol(handle, "nvmlErrorString"));
    const char* words = function == nullptr ? nullptr : function(status);
    NvmlText text{};
    std::snprintf(text.data(), text.size(), "%.70s, error %d", words == nullptr ? "unknown" : words, status);
    return text;
  }
};

int read_nvml_card(const NvmlLibrary& nvml, unsigned index, NvmlCard& card) {
  constexpr auto kTextBytes = static_cast<unsigned>(sizeof(NvmlText));
  void* device = nullptr;
  int status = nvml("nvmlDeviceGetHandleByIndex_v2", index, &device);
  if (status == kNvmlSuccess) status = nvml("nvmlDeviceGetName", device, card.name.data(), kTextBytes);
  if (status != kNvmlSuccess) return status;
  nvml("nvmlDeviceGetUUID", device, card.uuid.data(), kTextBytes);
  card.name.back() = card.uuid.back() = '\0';

  unsigned mig_now = 0;
  unsigned mig_pending = 0;
  nvml("nvmlDeviceGetMigMode", device, &mig_now, &mig_pending);
  card.partitioned = mig_now != 0;
  if (card.partitioned) return kNvmlSuccess;

  nvml("nvmlDeviceGetCudaComputeCapability", device, &card.major, &card.minor);
  nvml("nvmlDeviceGetNumGpuCores", device, &card.cores);
  nvml("nvmlDeviceGetMemoryBusWidth", device, &card.bus_bits);
  nvml("nvmlDeviceGetMaxClockInfo", device, kNvmlClockSm, &card.core_mhz);
  nvml("nvmlDeviceGetMaxClockInfo", device, kNvmlClockMemory, &card.memory_mhz);
  card.has_utilization = nvml("nvmlDeviceGetUtilizationRates", device, &card.percent) == kNvmlSuccess;
  status = nvml("nvmlDeviceGetMemoryInfo", device, &card.memory);
  return status == kNvmlNotSupported ? kNvmlSuccess : status;  // A chip with no memory of its own answers so.
}

}  // namespace

void read_nvml(NvmlReport& report) {
  const NvmlLibrary nvml{os::load_library("libnvidia-ml.so.1")};
  if (nvml.handle == nullptr) return;
  unsigned count = 0;
  int status = nvml("nvmlInit_v2");
  if (status == kNvmlSuccess) status = nvml("nvmlDeviceGetCount_v2", &count);
  if (status != kNvmlSuccess) {
    if (status != kNvmlDriverNotLoaded) report.error = nvml.describe(status);
    return;
  }
  for (unsigned index = 0; index < count && index < report.cards.size(); ++index) {
    NvmlCard card;
    status = read_nvml_card(nvml, index, card);
    if (status != kNvmlSuccess) card.error = nvml.describe(status);
    if (status != kNvmlNoPermission) report.cards[report.count++] = card;
  }
  nvml("nvmlShutdown");
}

}  // namespace plimsoll
