#pragma once

// Reads the headers of remote files without downloading their weights.

#include <memory>
#include <vector>

#include "base/byte_source.h"
#include "hub/remote_file.h"

namespace plimsoll {

/// Sources that read remote files by range requests. Made for headers: their starts are fetched now, in parallel. No
/// byte is fetched twice, and they are kept in temporary files so that they cost no resident memory.
std::vector<ByteSourcePtr> open_by_ranges(const std::shared_ptr<HttpClient>& client, std::vector<RemoteFile> files);

}  // namespace plimsoll
