#pragma once

// Loads the weights that stay in memory onto their devices.

#include <functional>

#include "engine/backend.h"
#include "formats/checkpoint.h"

namespace plimsoll {

using OnLoadProgress = std::function<void(uint64_t done_bytes, uint64_t total_bytes)>;

/// Fills each layout's region for weights, the pools of experts included. Panels are packed as they are read, so the
/// stored form is never held beside the packed one. `on_progress` is called on the caller's thread.
void load_weights(const Program& program, const Checkpoint& checkpoint, const Backends& backends, os::ThreadPool& pool,
                  const OnLoadProgress& on_progress);

/// If `spare_bytes` of the budget hold the model's files too, lets loading leave them in the page cache, where the next
/// start finds them. Otherwise it adds nothing to the cache.
void cache_files_if_room(const Checkpoint& checkpoint, uint64_t spare_bytes);

}  // namespace plimsoll
