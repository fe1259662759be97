#pragma once

#include <memory>
#include <string>
#include <vector>

#include "hub/download.h"
#include "hub/model_location.h"
#include "hub/model_reference.h"

namespace plimsoll {

/// A model that comes from a server. Making one costs no network call.
class RemoteModel {
 public:
  virtual ~RemoteModel() = default;

  /// From the cache where it has the weights, else by ranges. `path` is the user's name for the model.
  virtual Checkpoint open(const std::string& path) = 0;
  /// The weight files that the cache lacks.
  virtual std::vector<Download> missing_weights() = 0;
  /// After this, `open` needs no network.
  virtual void download() = 0;

  // As in ModelLocation.
  virtual ModelAddress address() = 0;
  virtual bool would_download(const std::string& /*small_file*/) { return false; }
  virtual std::vector<Quantization> quantizations() { return {}; }
};

std::shared_ptr<RemoteModel> make_remote_model(const HubReference& reference, std::shared_ptr<HttpClient> client,
                                               OnDownload on_download);
std::shared_ptr<RemoteModel> make_remote_model(const UrlReference& reference, std::shared_ptr<HttpClient> client,
                                               OnDownload on_download);

}  // namespace plimsoll
