#pragma once

// Fetches a repository's commit and its list of files from the hub's API.

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "hub/http_client.h"

namespace plimsoll {

struct ListedFile {
  uint64_t size = 0;
  std::string git_id;
  std::string lfs_sha256;  ///< Empty unless the file is in LFS.

  /// The checksum of the content, which is also the blob's name in the cache.
  const std::string& checksum() const { return lfs_sha256.empty() ? git_id : lfs_sha256; }
};

/// A commit's files by path. Every path and id in it is safe to use as a file name.
using Listing = std::map<std::string, ListedFile>;

/// The commit that a branch or a tag is at now.
std::string fetch_commit(HttpClient& client, const std::string& repository, const std::string& revision);

/// How hard to try: a listing that the cache can do without is not worth a wait.
enum class Timeouts { kShort, kFull };

/// Nothing if the hub does not have that commit.
std::optional<Listing> fetch_listing(HttpClient& client, const std::string& repository, const std::string& commit,
                                     Timeouts timeouts);

/// The format of the hub client's trees/COMMIT.json. A damaged text gives nothing.
std::string dump_listing(const Listing& listing);
std::optional<Listing> parse_listing(const std::string& text);

}  // namespace plimsoll
