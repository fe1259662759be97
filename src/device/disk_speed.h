#pragma once

// Measures how fast a disk reads.

#include <filesystem>

#include "plimsoll/observed.h"

namespace plimsoll {

/// Sequential reading past the page cache, in GB/s, within about a second. A file is read itself. For a folder, which
/// need not exist yet, a temporary file without a name is written and read back.
/// It is measured once for each file system, and kept in `home` if that can be written.
Observed<double> disk_read_speed(const std::filesystem::path& folder_or_file, const std::filesystem::path& home,
                                 bool probe_again);

}  // namespace plimsoll
