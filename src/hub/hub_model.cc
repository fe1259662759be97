#include <algorithm>
#include <set>
#include <utility>

#include "base/arithmetic.h"
#include "formats/json_files.h"
#include "hub/disk.h"
#include "hub/gguf_choice.h"
#include "hub/lazy_source.h"
#include "hub/names.h"
#include "hub/range_source.h"
#include "hub/remote_model.h"
#include "hub/repository_cache.h"

namespace plimsoll {
namespace {

using Names = std::vector<std::string>;

constexpr uint64_t kLargestSmallFile = 256 * kMiB;

/// Fetched along with safetensors weights, so that the model then works offline for every command.
constexpr const char* kCompanionFiles[] = {"config.json",           "generation_config.json",  "tokenizer.json",
                                           "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
                                           "chat_template.json"};

bool contains(const Names& names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }

Names indexed_shards(const ByteSource& index) {
  constexpr uint64_t kLargestIndex = 64 * kMiB;
  std::set<std::string> shards;
  bool in_weight_map = false;
  scan_json(index.read_all(kLargestIndex), index.name(), [&](const JsonEvent& event) {
    if (event.depth == 1) in_weight_map = event.key == "weight_map";
    if (event.depth == 2 && in_weight_map && event.kind == JsonEvent::Kind::kString) shards.emplace(event.text);
  });
  return {shards.begin(), shards.end()};
}

/// A repository at one commit: the cached one if that can serve, else the newest.
class HubModel final : public RemoteModel, public std::enable_shared_from_this<HubModel> {
 public:
  HubModel(HubReference reference, std::shared_ptr<HttpClient> client, OnDownload on_download)
      : reference_(std::move(reference)),
        client_(std::move(client)),
        on_download_(std::move(on_download)),
        cache_(client_->settings().cache, reference_.repository) {}

  Checkpoint open(const std::string& path) override {
    resolve();
    const OpenModelFile open_by_name = [self = shared_from_this()](const std::string& name) {
      const HttpClient::KeepAlive keep_alive(*self->client_);
      const std::lock_guard lock(self->mutex_);
      return self->open_named(name);
    };
    return is_gguf_ ? open_gguf(path, weights_.front(), open_by_name) : open_safetensors(path, open_by_name);
  }

  std::vector<Download> missing_weights() override {
    resolve();
    std::vector<Download> downloads;
    for (const std::string& name : weights_) {
      if (!is_linked(name)) downloads.push_back(download_of(name));
    }
    return downloads;
  }

  void download() override {
    const std::vector<Download> downloads = missing_weights();
    if (!is_gguf_ && !downloads.empty()) {
      for (const char* name : kCompanionFiles) {
        if (const ByteSourcePtr file = open_small(name)) file->read(0, {});
      }
    }
    for (const Download& download : downloads) store(download);
    adopt_commit();
  }

  ModelAddress address() override {
    const bool is_on_disk = missing_weights().empty();
    return {.format = is_gguf_ ? ArtifactFormat::kGguf : ArtifactFormat::kSafeTensors,
            .path = is_gguf_ ? path_of(weights_.front()) : cache_.snapshot(commit_),
            .is_on_disk = is_on_disk,
            .repository = reference_.repository,
            .revision = reference_.revision,
            .file = is_gguf_ ? weights_.front() : ""};
  }

  bool would_download(const std::string& name) override {
    resolve();
    return !is_gguf_ && !is_linked(name) && try_to_list() && listed(name) != nullptr && !has_blob(name);
  }

  std::vector<Quantization> quantizations() override {
    try {
      resolve();
    } catch (const Error& error) {
      if (error.code() != "ambiguous_quant") throw;
    }
    const Names files = try_to_list() ? listed_files() : cache_.snapshot_files(commit_);
    std::vector<Quantization> found;
    for (const std::string& first : gguf_models(files)) {
      const Names parts = gguf_parts(first);
      if (!std::ranges::all_of(parts, [&](const std::string& part) { return contains(files, part); })) continue;
      Quantization each{
          .label = gguf_selector(files, first), .is_cached = true, .is_chosen = resolved_ && parts == weights_};
      each.model = reference_.revision == "main"
                       ? reference_.repository + ":" + each.label
                       : fmt::format("hf.co/{}/blob/{}/{}", reference_.repository,
                                     percent_encode(reference_.revision, ""), percent_encode(first));
      for (const std::string& part : parts) {
        each.bytes =
            checked_add(each.bytes, listing_ ? listed(part)->size : regular_file_size(path_of(part)).value_or(0));
        each.is_cached = each.is_cached && (is_linked(part) || has_blob(part));
      }
      found.push_back(std::move(each));
    }
    std::ranges::stable_sort(found, {}, &Quantization::bytes);
    return found;
  }

 private:
  // Choosing the commit and the weight files.

  void resolve() {
    if (resolved_) return;
    const std::optional<std::string> cached_commit = cache_.commit_of(reference_.revision);
    if (cached_commit) {
      commit_ = *cached_commit;
      listing_ = cache_.listing(commit_);
      resolved_ = choose_cached(Certainty::kSure);
    }
    if (resolved_) return;
    try {
      choose_online(cached_commit);
    } catch (const Error& error) {
      const bool unreachable = error.code() == "offline" || error.code() == "network_failed";
      const bool known_missing = listing_ && !reference_.quant.empty();
      if (!unreachable || known_missing || cached_commit != commit_ || !choose_cached(Certainty::kBestEffort)) throw;
    }
    resolved_ = true;
  }

  enum class Certainty { kSure, kBestEffort };

  /// Whether the cache alone has the weights. kSure declines files that the full repository might outrank.
  bool choose_cached(Certainty certainty) {
    const bool sure = certainty == Certainty::kSure;
    const Names files = sure && listing_ ? listed_files() : cache_.snapshot_files(commit_);
    is_gguf_ = !wants_safetensors(files);
    if (is_gguf_) {
      const bool guessing = sure && !listing_;
      const std::string quant(guessing && reference_.quant.empty() ? kPreferredQuants[0] : reference_.quant);
      const Names matches = match_gguf(files, quant);
      if (matches.size() != 1 || (guessing && is_drafter(matches[0]) && matches[0] != quant)) return false;
      weights_ = gguf_parts(matches[0]);
    } else {
      if (!contains(files, kSafetensorsFile) && !regular_file_size(path_of(kSafetensorsIndex))) return false;
      weights_ = safetensors_weights(files);
    }
    return std::ranges::all_of(weights_, [&](const std::string& name) { return is_linked(name) || has_blob(name); });
  }

  void choose_online(const std::optional<std::string>& cached_commit) {
    if (client_->settings().offline) {
      fail(ErrorKind::kFailed, "offline", "{}{}{} is not in the cache, and HF_HUB_OFFLINE is set; unset it to download",
           reference_.repository, reference_.quant.empty() ? "" : ":", reference_.quant);
    }
    // A listing on disk cannot say whether the hub still serves its commit.
    if (!cached_commit || !list(*cached_commit, Patience::kFull) || !offers_model(listed_files())) {
      const std::string newest = fetch_commit(*client_, reference_.repository, reference_.revision);
      if (!list(newest, Patience::kFull)) fail_hub_refusal(*client_, {.status = 404}, reference_.repository);
      ref_is_stale_ = true;
    }
    choose_listed(listed_files());
  }

  void choose_listed(const Names& files) {
    if (reference_.quant.empty() && !offers_model(files)) {
      fail(ErrorKind::kBadModel, "no_weights",
           "{} has no GGUF model, {} or {} (PyTorch's .bin files are not read); name a safetensors or GGUF version of "
           "it",
           reference_.repository, kSafetensorsFile, kSafetensorsIndex);
    }
    is_gguf_ = !wants_safetensors(files);
    weights_ =
        is_gguf_ ? gguf_parts(choose_gguf(files, reference_.quant, reference_.repository)) : safetensors_weights(files);
    for (const std::string& name : weights_) {
      if (listed(name) != nullptr) continue;
      fail(ErrorKind::kBadModel, "missing_shard", "{} lacks the shard {}; use another repository, or tell its owner",
           reference_.repository, printable(name));
    }
  }

  bool wants_safetensors(const Names& files) const {
    return reference_.quant.empty() && (contains(files, kSafetensorsFile) || contains(files, kSafetensorsIndex));
  }

  bool offers_model(const Names& files) const {
    return wants_safetensors(files) || !match_gguf(files, reference_.quant).empty();
  }

  Names safetensors_weights(const Names& files) {
    if (contains(files, kSafetensorsFile)) return {kSafetensorsFile};
    const ByteSourcePtr index = open_small(kSafetensorsIndex);
    return index ? indexed_shards(*index) : Names();
  }

  // What the commit holds.

  /// Moves to `commit` if the hub has it.
  bool list(const std::string& commit, Patience patience) {
    std::optional<Listing> listing = fetch_listing(*client_, reference_.repository, commit, patience);
    if (!listing) return false;
    commit_ = commit;
    listing_ = std::move(listing);
    listing_is_noted_ = false;
    return true;
  }

  /// For a snapshot that another program fetched. Its weights are here, so a hub out of reach must not stop it.
  bool try_to_list() {
    if (listing_ || std::exchange(tried_to_list_, true)) return listing_.has_value();
    try {
      if (list(commit_, Patience::kBrief)) note_listing();
    } catch (const Error&) {
      return false;
    }
    return listing_.has_value();
  }

  void note_listing() {
    if (listing_ && !std::exchange(listing_is_noted_, true)) cache_.note_listing(commit_, *listing_);
  }

  Names listed_files() const {
    Names names;
    if (!listing_) return names;
    for (const auto& entry : *listing_) names.push_back(entry.first);
    return names;
  }

  const ListedFile* listed(const std::string& name) const {
    if (!listing_) return nullptr;
    const auto found = listing_->find(name);
    return found == listing_->end() ? nullptr : &found->second;
  }

  // Files.

  std::filesystem::path path_of(const std::string& name) const { return cache_.snapshot(commit_) / name; }

  bool is_linked(const std::string& name) const {
    if (!is_safe_relative_path(name)) return false;
    const std::optional<uint64_t> size = regular_file_size(path_of(name));
    const ListedFile* file = listed(name);
    return size && (file == nullptr || file->size == *size);
  }

  /// A file that has not changed since another commit was fetched is on disk, though not in this snapshot.
  bool has_blob(const std::string& name) const { return listed(name) != nullptr && download_of(name).is_whole(); }

  Download download_of(const std::string& name) const {
    const ListedFile* file = listed(name);
    if (file == nullptr) fail(ErrorKind::kFailed, "cannot_open", "{} has left the cache; run this again", name);
    const std::string url = fmt::format("{}/{}/resolve/{}/{}", client_->settings().endpoint, reference_.repository,
                                        commit_, percent_encode(name));
    return cache_.blob_download({.name = name,
                                 .url = url,
                                 .size = file->size,
                                 .repository = reference_.repository,
                                 .checksum = file->checksum()});
  }

  void store(const Download& download) {
    download.run(*client_, on_download_);
    cache_.link(commit_, download.file.name, download.file.checksum);
    adopt_commit();
  }

  /// Only once the snapshot has a file, so that reading a GGUF header does not tie the repository to a commit.
  void adopt_commit() {
    note_listing();
    if (std::exchange(ref_is_stale_, false)) cache_.set_commit(reference_.revision, commit_);
  }

  ByteSourcePtr open_named(const std::string& name) {
    if (contains(weights_, name)) return open_weights(name);
    // The reader must arrive at the weights chosen here, and no others.
    if (is_gguf_ || name.ends_with(".safetensors") || name.ends_with(".bin")) return nullptr;
    return open_small(name);
  }

  ByteSourcePtr open_weights(const std::string& name) {
    if (is_linked(name)) return open_file(path_of(name));
    const Download download = download_of(name);
    return download.is_whole() ? open_file(download.whole) : open_by_ranges(client_, download.file);
  }

  ByteSourcePtr open_small(const std::string& name) {
    if (!is_safe_relative_path(name)) return nullptr;
    if (regular_file_size(path_of(name))) return open_file(path_of(name));
    if (cache_.is_noted_absent(commit_, name) || !try_to_list()) return nullptr;
    const ListedFile* file = listed(name);
    if (file == nullptr) {
      cache_.note_absent(commit_, name);
      return nullptr;
    }
    if (file->size > kLargestSmallFile) {
      fail(ErrorKind::kBadModel, "file_too_large",
           "{} in {} has {} bytes, above the limit of {}; use another repository", name, reference_.repository,
           file->size, kLargestSmallFile);
    }
    return open_lazily(name, file->size, [self = shared_from_this(), name] {
      const std::lock_guard lock(self->mutex_);
      self->store(self->download_of(name));
      return open_file(self->path_of(name));
    });
  }

  HubReference reference_;
  std::shared_ptr<HttpClient> client_;
  OnDownload on_download_;
  RepositoryCache cache_;
  std::mutex mutex_;  ///< For Checkpoint::open_sibling.

  bool resolved_ = false;
  std::string commit_;
  std::optional<Listing> listing_;  ///< Unknown only if the cache has all the weights.
  bool is_gguf_ = false;
  Names weights_;

  bool tried_to_list_ = false;
  bool listing_is_noted_ = true;
  bool ref_is_stale_ = false;
};

}  // namespace

std::shared_ptr<RemoteModel> make_remote_model(const HubReference& reference, std::shared_ptr<HttpClient> client,
                                               OnDownload on_download) {
  return std::make_shared<HubModel>(reference, std::move(client), std::move(on_download));
}

}  // namespace plimsoll
