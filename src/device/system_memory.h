#pragma once

// Reads how much memory the machine, or its container, has and can spare.

#include <cstdint>
#include <filesystem>
#include <string>

namespace plimsoll {

struct SystemMemory {
  uint64_t total_bytes = 0;
  uint64_t available_bytes = 0;
  std::string source;  ///< What decided `available_bytes`, in words.
};

/// The machine's memory, within this process's control groups. `root` is the folder that holds proc and sys.
SystemMemory read_system_memory(const std::filesystem::path& root);

/// The size of a transparent huge page, or 0 if madvise cannot get this process one.
uint64_t read_huge_page_bytes(const std::filesystem::path& root);

}  // namespace plimsoll
