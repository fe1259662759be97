#pragma once

// Lists and removes the models on this machine's disks. Nothing here makes a request.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/finding.h"
#include "plimsoll/resource_profile.h"

namespace plimsoll {

struct StoredModel {
  std::string name;                      ///< To pass as MODEL.
  std::string store;                     ///< "hub", "url" or "ollama".
  std::optional<ArtifactFormat> format;  ///< Unknown for some partial downloads and cloud models.
  uint64_t bytes = 0;                    ///< On disk now. Models may share files.
  std::optional<uint64_t> whole_bytes;   ///< Unknown for some partial downloads.
  bool is_whole = false;
  std::string path;
};

struct StoreListing {
  std::vector<StoredModel> models;  ///< The hub's, then other URLs', then Ollama's.
  std::vector<Finding> findings;    ///< What could not be read.
};

StoreListing list_stored_models();

struct Removal {
  std::vector<std::string> files;  ///< By their names in the repository.
  uint64_t freed_bytes = 0;
  uint64_t kept_bytes = 0;  ///< Of blobs that other snapshots, files or repositories still use.
};

enum class RemovalScope { kModel, kRepository };

/// Removes a download. Refuses a local path and Ollama's models, and removes nothing while another process is
/// downloading any of the files.
Removal remove_stored_model(const std::string& model, RemovalScope scope);

}  // namespace plimsoll
