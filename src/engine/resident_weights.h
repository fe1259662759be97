#pragma once

#include <functional>

#include "formats/checkpoint.h"
#include "os/thread_pool.h"
#include "program/program.h"

namespace plimsoll {

using OnLoadProgress = std::function<void(uint64_t done_bytes, uint64_t total_bytes)>;

/// Fills the layout's region for weights, the pools of experts included. Panels are packed as they are read, so the
/// stored form is never held beside the packed one. `on_progress` is called on the caller's thread.
void load_resident_weights(const Program& program, const Checkpoint& checkpoint, std::byte* arena, os::ThreadPool& pool,
                           const OnLoadProgress& on_progress);

/// If `spare_bytes` of the budget hold the model's files too, lets loading leave them in the page cache, where the next
/// start finds them. Otherwise it adds nothing to the cache.
void cache_files_if_room(const Checkpoint& checkpoint, uint64_t spare_bytes);

}  // namespace plimsoll
