#pragma once

#include <cstdint>
#include <filesystem>

#include "hub/model_location.h"
#include "hub/remote_file.h"

namespace plimsoll {

/// A remote file and its place on disk.
struct Download {
  RemoteFile file;
  std::filesystem::path whole;  ///< Appears only once it is complete and checked.
  std::filesystem::path partial;
  std::filesystem::path lock;

  bool is_whole() const;
  uint64_t missing_bytes() const;
  /// Resumes from `partial`, or waits for another process that is at it already.
  void run(HttpClient& client, const OnDownload& on_download) const;
};

}  // namespace plimsoll
