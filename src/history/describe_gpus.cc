#include <fmt/format.h>

#include <set>

#include "history/describe.h"

namespace plimsoll {

void describe_gpus(RunRecord& run, std::span<const Accelerator> gpus) {
  std::set<std::string> names;
  for (const Accelerator& gpu : gpus) names.insert(gpu.id.empty() ? gpu.name : gpu.id);
  run.device = fmt::format("{}", fmt::join(names, "+"));
  run.device_count = static_cast<int>(gpus.size());
  run.hardware = hardware_of(gpus.front());
}

}  // namespace plimsoll
