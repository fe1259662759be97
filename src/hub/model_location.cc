#include "hub/model_location.h"

#include "base/arithmetic.h"
#include "hub/disk.h"
#include "hub/remote_model.h"

namespace plimsoll {
namespace {

/// A broken link counts, and so does a path that we may not look at: the reader says what is wrong with them.
bool is_local(const std::string& model) {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::symlink_status(model, error)) ||
         (error == std::errc::permission_denied && model.starts_with('/'));
}

uint64_t missing_bytes(const std::vector<Download>& downloads) {
  uint64_t bytes = 0;
  for (const Download& download : downloads) bytes = checked_add(bytes, download.missing_bytes());
  return bytes;
}

ModelAddress local_address(const std::filesystem::path& path) {
  try {
    const Checkpoint checkpoint = open_checkpoint(path);
    const std::filesystem::path first = std::filesystem::absolute(checkpoint.shards.front()->name());
    const bool is_gguf = checkpoint.format == ArtifactFormat::kGguf;
    return {.format = checkpoint.format, .path = is_gguf ? first : first.parent_path(), .is_on_disk = true};
  } catch (const Error& error) {
    if (error.code() != "no_weights") throw;
  }
  const std::filesystem::path config = std::filesystem::absolute(path);
  return {.format = ArtifactFormat::kSafeTensors, .path = regular_file_size(config) ? config.parent_path() : config};
}

}  // namespace

ModelLocation::ModelLocation(const std::string& model, OnDownload on_download) : model_(model) {
  if (is_local(model)) return;
  const ModelReference reference = parse_model_reference(model);
  HubSettings settings = HubSettings::from_environment();
  if (std::holds_alternative<UrlReference>(reference)) settings.token.clear();
  client_ = std::make_shared<HttpClient>(std::move(settings));
  remote_ =
      std::visit([&](const auto& form) { return make_remote_model(form, client_, std::move(on_download)); }, reference);
}

Checkpoint ModelLocation::open_headers() {
  if (!remote_) return open_checkpoint(model_);
  const HttpClient::KeepAlive keep_alive(*client_);
  return remote_->open(model_);
}

uint64_t ModelLocation::bytes_to_download() {
  if (!remote_) return 0;
  const HttpClient::KeepAlive keep_alive(*client_);
  return missing_bytes(remote_->missing_weights());
}

Checkpoint ModelLocation::open_whole() {
  if (!remote_) return open_checkpoint(model_);
  const HttpClient::KeepAlive keep_alive(*client_);
  const std::vector<Download> downloads = remote_->missing_weights();
  if (!downloads.empty()) require_free_space(downloads.front().whole.parent_path(), missing_bytes(downloads));
  remote_->download();
  return remote_->open(model_);
}

bool ModelLocation::would_download(const std::string& small_file) {
  if (!remote_) return false;
  const HttpClient::KeepAlive keep_alive(*client_);
  return remote_->would_download(small_file);
}

std::vector<Quantization> ModelLocation::quantizations() {
  if (!remote_) return {};
  const HttpClient::KeepAlive keep_alive(*client_);
  return remote_->quantizations();
}

ModelAddress ModelLocation::address() {
  if (!remote_) return local_address(model_);
  const HttpClient::KeepAlive keep_alive(*client_);
  return remote_->address();
}

}  // namespace plimsoll
