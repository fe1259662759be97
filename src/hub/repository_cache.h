#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hub/download.h"
#include "hub/listing.h"

namespace plimsoll {

/// One repository's folder in the hub's cache, shared with huggingface_hub. Callers pass only safe names and ids.
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& cache, const std::string& repository);

  /// From refs/. Nothing if it is absent or damaged.
  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  std::vector<std::string> snapshot_files(const std::string& commit) const;
  Download blob_download(const RemoteFile& file) const;
  void link(const std::string& commit, const std::string& name, const std::string& checksum) const;

  /// The notes below only save requests, so writing them to a read-only cache fails silently.
  std::optional<Listing> listing(const std::string& commit) const;
  void note_listing(const std::string& commit, const Listing& listing) const;
  bool is_noted_absent(const std::string& commit, const std::string& name) const;
  void note_absent(const std::string& commit, const std::string& name) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace plimsoll
