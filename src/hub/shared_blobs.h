#pragma once

// Handles the store in which huggingface_hub keeps one copy of a file for all repositories. A repository's blob is then
// a link to a payload, blobs/XX/HASH at the top of the cache.

#include <filesystem>
#include <set>

#include "hub/file_remover.h"
#include "hub/model_store.h"

namespace plimsoll {

/// The payload that a repository's blob links to. Empty if it is a file of its own, or leads anywhere else.
std::filesystem::path shared_payload(const std::filesystem::path& blob);

/// Removes what `remover` has marked, and then the payloads of those `blobs` that no repository links to any more.
/// Adds the bytes to `removal`.
void remove_with_payloads(const std::set<std::filesystem::path>& blobs, FileRemover& remover, Removal& removal);

}  // namespace plimsoll
