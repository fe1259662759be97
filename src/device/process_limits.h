#pragma once

// Works out the memory, threads and files that this process may yet take, however much is free.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "os/resource_limits.h"
#include "plimsoll/error.h"

namespace plimsoll {

/// What a limit leaves for a run.
struct Headroom {
  uint64_t amount = 0;
  std::string limit;       ///< A noun phrase: "the limit of 16 open files (ulimit -n)".
  bool is_shared = false;  ///< Of bytes: other programs draw on it too.

  bool operator==(const Headroom&) const = default;
};

/// The tightest of each kind. What a library's host has taken is not room.
struct ProcessHeadroom {
  std::optional<Headroom> bytes;    ///< That may be mapped, touched or not, beside the program's code.
  std::optional<Headroom> threads;  ///< That may yet be started. Nothing if it is more than any plan starts.
  std::optional<Headroom> files;    ///< That may be open, beside those that the process was started with.
  std::optional<Headroom> stack;    ///< In bytes. Nothing in a library, which runs on its host's threads.

  bool operator==(const ProcessHeadroom&) const = default;
};

/// Under `limits`, strict overcommit and control groups' limits on tasks. `root` is the folder that holds proc and sys.
ProcessHeadroom read_process_room(const os::ResourceLimits& limits, const std::filesystem::path& root);

/// For an allocation that the system has refused. It names the limit on mappings, if one is set.
Error out_of_memory_error();

}  // namespace plimsoll
