#pragma once

// The store in which huggingface_hub keeps one copy of a file for all repositories. A repository's blob is then a
// link to a payload, blobs/XX/HASH at the top of the cache.

#include <filesystem>
#include <set>

#include "hub/eraser.h"
#include "hub/model_store.h"

namespace plimsoll {

/// The payload that a repository's blob links to. Empty if it is a file of its own, or leads anywhere else.
std::filesystem::path shared_payload(const std::filesystem::path& blob);

/// Erases what `eraser` has marked, and then the payloads of those `blobs` that no repository links to any more.
/// Adds the bytes to `removal`.
void erase_with_payloads(const std::set<std::filesystem::path>& blobs, Eraser& eraser, Removal& removal);

}  // namespace plimsoll
