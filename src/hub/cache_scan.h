#pragma once

// Finds what the cache holds of one repository, from the disk alone.

#include <optional>
#include <string>
#include <vector>

#include "hub/repository_cache.h"

namespace plimsoll {

struct CachedFile {
  std::string name;
  std::string blob;  ///< Empty where the snapshot holds a copy, or a link to somewhere else.
  uint64_t bytes = 0;
  std::optional<uint64_t> whole_bytes;
  bool is_whole = false;
};

/// One of which at least some weights are on disk.
struct CachedModel {
  std::string name;               ///< To pass as MODEL.
  std::string gguf;               ///< The first part. Empty for safetensors.
  std::vector<CachedFile> files;  ///< Those that have not arrived too.
};

struct CachedSnapshot {
  std::string commit;
  std::vector<std::string> offered;  ///< The commit's files as far as is known, less auxiliary files found by header.
  std::vector<CachedModel> models;
};

struct CacheContents {
  std::vector<CachedSnapshot> snapshots;  ///< Of main first.
  /// Partial downloads that no listing names, as the hub's own client leaves them.
  std::vector<CachedFile> unlisted_partials;
};

CacheContents scan_cache(const RepositoryCache& cache);

}  // namespace plimsoll
