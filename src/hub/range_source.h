#pragma once

#include <memory>

#include "base/byte_source.h"
#include "hub/remote_file.h"

namespace plimsoll {

/// Reads a remote file by range requests. Made for headers: the file's start is fetched once, at most 1 MiB ahead,
/// and kept in a temporary file so that it costs no resident memory.
ByteSourcePtr open_by_ranges(std::shared_ptr<HttpClient> client, RemoteFile file);

}  // namespace plimsoll
