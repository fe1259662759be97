#pragma once

// Reads and raises the limits that `ulimit` sets on this process.

#include <cstdint>
#include <optional>

namespace plimsoll::os {

/// The soft limits. Nothing where there is none.
struct ResourceLimits {
  std::optional<uint64_t> address_space_bytes;
  std::optional<uint64_t> data_bytes;
  std::optional<uint64_t> user_threads;
  std::optional<uint64_t> open_files;
  std::optional<uint64_t> stack_bytes;
};

ResourceLimits read_resource_limits();

/// For a program, before it starts threads: takes the files and the stack that its hard limits allow, and keeps threads
/// from reserving address space that a limit would count.
void adapt_to_process_limits();

}  // namespace plimsoll::os
