#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "formats/checkpoint.h"

namespace plimsoll {

struct DownloadProgress {
  std::string file;
  uint64_t done_bytes = 0;
  uint64_t total_bytes = 0;
};

/// Called when a file starts, about ten times a second (once while the network stalls), and with `done_bytes ==
/// total_bytes` only when it is whole. May throw to cancel; the partial file stays for a resume.
using OnDownload = std::function<void(const DownloadProgress&)>;

class HttpClient;
class RemoteModel;

/// The user's MODEL argument: a local path, `owner/name[:QUANT]` on the Hugging Face hub, or a URL.
class ModelLocation {
 public:
  /// Makes no network call. Checkpoints keep `on_download` for the small files that they open later.
  explicit ModelLocation(const std::string& model, OnDownload on_download = {});

  /// Never downloads weights: they are read from the cache, or else by HTTP range requests. Small files
  /// (configuration, tokenizer, template) are downloaded into the cache when first opened.
  Checkpoint open_headers();
  /// Of weights, less what an interrupted download left. 0 for a local or cached model.
  uint64_t bytes_to_download();
  /// Downloads what is missing, then opens local files.
  Checkpoint open_whole();

 private:
  std::string model_;
  std::shared_ptr<HttpClient> client_;  ///< Both are null for a local path.
  std::shared_ptr<RemoteModel> remote_;
};

}  // namespace plimsoll
