#pragma once

// Reads the limits that control groups, version 1 or 2, put on this process. `root` is the folder that holds proc and
// sys.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace plimsoll {

struct CgroupMemoryLimit {
  uint64_t limit_bytes = 0;
  uint64_t used_bytes = 0;  ///< Without file cache, which the kernel drops before it enforces the limit.
};

/// One for this process's group and for each of its ancestors, where they have a limit.
std::vector<CgroupMemoryLimit> cgroup_memory_limits(const std::filesystem::path& root);

struct CgroupTaskLimit {
  uint64_t limit = 0;
  uint64_t used = 0;
};

/// The same for processes and threads.
std::vector<CgroupTaskLimit> cgroup_task_limits(const std::filesystem::path& root);

/// The tightest quota of the same groups, in CPUs. Nothing if there is none.
std::optional<double> cgroup_cpu_quota(const std::filesystem::path& root);

}  // namespace plimsoll
