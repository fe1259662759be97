#include <algorithm>
#include <map>

#include "base/fail.h"
#include "formats/split_name.h"
#include "hub/digest.h"
#include "hub/disk.h"
#include "hub/gguf_choice.h"
#include "hub/names.h"
#include "hub/range_source.h"
#include "hub/remote_model.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

/// A GGUF file at a URL, with its other parts beside it if it is split.
class UrlModel final : public RemoteModel {
 public:
  UrlModel(std::string url, std::shared_ptr<HttpClient> client, OnDownload on_download)
      : url_(std::move(url)), client_(std::move(client)), on_download_(std::move(on_download)) {
    constexpr size_t kLongestName = 200;  // Leaves room for the partial file's suffix.
    name_ = percent_decode(last_segment(bare_url()));
    if (!is_safe_relative_path(name_) || name_ != last_segment(name_) || name_.size() > kLongestName) {
      name_ = "model.gguf";
    }
    parts_ = gguf_parts(name_);
    folder_ = client_->settings().cache.parent_path() / "plimsoll/urls" / short_hash(url_of(parts_.front()));
  }

  Checkpoint open(const std::string& path) override {
    return open_gguf(path, name_, [this](const std::string& name) {
      if (regular_file_size(folder_ / name)) return open_file(folder_ / name);
      return open_by_ranges(client_, remote_file(name));
    });
  }

  std::vector<Download> missing_weights() override {
    std::vector<Download> downloads;
    for (const std::string& name : parts_) {
      if (regular_file_size(folder_ / name)) continue;
      const RemoteFile& file = remote_file(name);
      // With no checksum to catch a splice, a partial file is named after the version that it is a part of.
      const std::string version = short_hash(fmt::format("{} {}", file.size, file.version));
      downloads.push_back({.file = file,
                           .whole = folder_ / name,
                           .partial = folder_ / fmt::format("{}.{}.incomplete", name, version),
                           .lock = folder_ / (name + ".lock")});
    }
    return downloads;
  }

  void download() override {
    for (const Download& download : missing_weights()) {
      download.run(*client_, on_download_);
      remove_old_partials(download.file.name);
    }
  }

  ModelAddress address() override {
    const auto is_cached = [&](const std::string& name) { return regular_file_size(folder_ / name).has_value(); };
    return {.path = folder_ / parts_.front(),
            .is_on_disk = std::ranges::all_of(parts_, is_cached),
            .url = url_of(parts_.front())};
  }

 private:
  /// Up to the query.
  std::string bare_url() const { return url_.substr(0, url_.find('?')); }

  std::string url_of(const std::string& name) const {
    if (name == name_) return url_;
    // The rest stays as the user escaped it, so that every part's URL leads to the same folder in the cache.
    const std::optional<SplitName> split = SplitName::parse(bare_url());
    const std::optional<SplitName> wanted = SplitName::parse(name);
    if (!split || !wanted)
      fail(ErrorKind::kUsage, "bad_model_url", "cannot tell the URL of {}; download the parts by hand", name);
    return split->part(wanted->number) + url_.substr(bare_url().size());
  }

  const RemoteFile& remote_file(const std::string& name) {
    if (const auto known = probed_.find(name); known != probed_.end()) return known->second;
    const std::optional<RemoteFile> file = probe_url(*client_, url_of(name), name);
    if (file) return probed_[name] = *file;
    if (name == name_) {
      fail(ErrorKind::kUsage, "no_such_file", "no such file: {} (HTTP 404); check the address", displayed_url(url_));
    }
    fail(ErrorKind::kBadModel, "missing_shard", "the server lacks the part {} (HTTP 404); use another source",
         displayed_url(url_of(name)));
  }

  void remove_old_partials(const std::string& name) const {
    std::error_code error;
    for (fs::directory_iterator entry(folder_, error), end; !error && entry != end; entry.increment(error)) {
      const std::string found = entry->path().filename().string();
      if (found.starts_with(name + ".") && found.ends_with(".incomplete")) fs::remove(entry->path(), error);
    }
  }

  std::string url_;
  std::shared_ptr<HttpClient> client_;
  OnDownload on_download_;
  std::string name_;
  std::vector<std::string> parts_;
  fs::path folder_;
  std::map<std::string, RemoteFile> probed_;
};

}  // namespace

std::shared_ptr<RemoteModel> make_remote_model(const UrlReference& reference, std::shared_ptr<HttpClient> client,
                                               OnDownload on_download) {
  return std::make_shared<UrlModel>(reference.url, std::move(client), std::move(on_download));
}

}  // namespace plimsoll
