#include <algorithm>
#include <set>
#include <utility>

#include "base/arithmetic.h"
#include "hub/disk.h"
#include "hub/gguf_choice.h"
#include "hub/gguf_role.h"
#include "hub/hub_snapshot.h"
#include "hub/names.h"
#include "hub/remote_model.h"
#include "hub/safetensors_files.h"

namespace plimsoll {
namespace {

using Names = std::vector<std::string>;

/// Chooses a repository's commit and weight files: the cached ones if they can serve, else the newest.
class HubModel final : public RemoteModel {
 public:
  HubModel(HubReference reference, std::shared_ptr<HttpClient> client, OnDownload on_download)
      : reference_(std::move(reference)),
        client_(std::move(client)),
        snapshot_(std::make_shared<HubSnapshot>(reference_, client_, std::move(on_download))) {}

  Checkpoint open(const std::string& path) override {
    resolve();
    return is_gguf_ ? open_gguf(path, weights_.front(), opener(weights_)) : open_safetensors(path, opener(weights_));
  }

  std::optional<Checkpoint> open_config(const std::string& path) override {
    is_gguf_ = false;
    weights_.clear();
    Checkpoint checkpoint{.path = path, .format = ArtifactFormat::kSafeTensors, .open_sibling = opener(weights_)};
    checkpoint.config = checkpoint.sibling_json("config.json");
    if (!checkpoint.config) return std::nullopt;
    resolved_ = true;
    return checkpoint;
  }

  std::vector<RemoteFile> prepare_pull(const PullOptions& options) override {
    is_pulled_ = true;
    mends_ = options.mends;
    if (options.updates) {
      const std::optional<std::string> at_hand = snapshot_->move_to_cached() ? gguf_at_hand() : std::nullopt;
      snapshot_->move_to_newest(HubSnapshot::RefMoves::kWhenAdopted);
      if (at_hand && snapshot_->listed(*at_hand) != nullptr) reference_.quant = *at_hand;
      choose_listed();
      resolved_ = true;
    }
    resolve();
    // Only a listing can say that no small file is missing.
    if (!is_gguf_ && !snapshot_->is_listed()) snapshot_->list_again(Patience::kFull);
    for (const std::string& name : weights_) mend(name);
    for (const char* name : kCompanionFiles) {
      if (!is_gguf_) mend(name);
    }
    return mended_;
  }

  std::vector<Download> missing_files() override {
    resolve();
    std::vector<Download> downloads;
    if (!is_gguf_ && (is_pulled_ || !has_linked_weights())) {
      for (const char* name : kCompanionFiles) {
        if (snapshot_->is_linked(name)) continue;
        if (std::optional<Download> small = snapshot_->download_of_small(name)) downloads.push_back(std::move(*small));
      }
    }
    for (const std::string& name : weights_) {
      if (!snapshot_->is_linked(name)) downloads.push_back(snapshot_->download_of(name));
    }
    return downloads;
  }

  void download() override {
    for (const Download& download : missing_files()) snapshot_->store(download);
    snapshot_->adopt();
    for (const std::string& name : accessories_) snapshot_->cache().note_accessory(snapshot_->commit(), name);
  }

  ModelAddress address() override {
    resolve();
    return {.format = is_gguf_ ? ArtifactFormat::kGguf : ArtifactFormat::kSafeTensors,
            .path = is_gguf_ ? snapshot_->path_of(weights_.front()) : snapshot_->cache().snapshot(snapshot_->commit()),
            .is_on_disk = has_linked_weights(),
            .repository = reference_.repository,
            .revision = reference_.revision,
            .file = is_gguf_ ? weights_.front() : ""};
  }

  bool would_download(const std::string& name) override {
    resolve();
    if (is_gguf_ || snapshot_->is_linked(name) || !snapshot_->try_to_list()) return false;
    return snapshot_->listed(name) != nullptr && !snapshot_->is_on_disk(name);
  }

  bool leaves_choice() override {
    if (!reference_.quant.empty()) return false;
    const bool is_cached = snapshot_->move_to_cached();
    if (is_cached && (choose_cached(Certainty::kSure) || choose_cached(Certainty::kBestEffort))) {
      return is_gguf_ && gguf_models(whole_ggufs()).size() > 1;
    }
    list_online(is_cached);
    const Names files = snapshot_->listed_files();
    return gguf_models(files).size() + (wants_safetensors(files) ? 1 : 0) > 1;
  }

  std::vector<Quantization> quantizations() override {
    try {
      resolve();
    } catch (const Error& error) {
      if (error.code() != "ambiguous_quant") throw;
    }
    Names files = snapshot_->try_to_list() ? snapshot_->listed_files() : snapshot_->linked_files();
    std::erase_if(files, [&](const std::string& name) { return is_known_accessory(name); });
    Names models = gguf_models(files);
    if (resolved_ && is_gguf_ && !contains_name(models, weights_.front())) models.push_back(weights_.front());
    std::vector<Quantization> found;
    for (const std::string& first : models) {
      if (std::optional<Quantization> each = quantization_of(files, first)) found.push_back(std::move(*each));
    }
    std::ranges::stable_sort(found, {}, &Quantization::bytes);
    return found;
  }

 private:
  void resolve() {
    if (resolved_) return;
    const bool is_cached = snapshot_->move_to_cached();
    const std::string cached_commit = snapshot_->commit();
    resolved_ = is_cached && choose_cached(Certainty::kSure);
    if (resolved_) return;
    try {
      list_online(is_cached);
      choose_listed();
    } catch (const Error& error) {
      const bool unreachable = error.code() == "offline" || error.code() == "network_failed";
      const bool known_missing = snapshot_->is_listed() && !reference_.quant.empty();
      const bool has_moved = !is_cached || cached_commit != snapshot_->commit();
      if (!unreachable || known_missing || has_moved || !choose_cached(Certainty::kBestEffort)) throw;
    }
    resolved_ = true;
  }

  enum class Certainty { kSure, kBestEffort };
  enum class Reach { kDisk, kHub };

  void mend(const std::string& name) {
    if (!mends_) return;
    if (!snapshot_->is_listed() && (client_->settings().offline || !snapshot_->list_again(Patience::kFull))) {
      fail(ErrorKind::kFailed, "no_checksums", "{} cannot be checked without the hub's checksums for its commit; {}",
           reference_.repository, client_->settings().offline ? "unset HF_HUB_OFFLINE" : "add --update");
    }
    if (std::optional<RemoteFile> file = snapshot_->mend(name)) mended_.push_back(std::move(*file));
  }

  Names known_files() const { return snapshot_->is_listed() ? snapshot_->listed_files() : snapshot_->linked_files(); }

  /// The parts of the GGUF models that are whole in the cache.
  Names whole_ggufs() const {
    Names whole;
    for (const std::string& first : gguf_models(known_files())) {
      const Names parts = gguf_parts(first);
      if (is_known_accessory(first) || (!snapshot_->is_listed() && is_drafter(first))) continue;
      if (is_on_disk(parts)) whole.insert(whole.end(), parts.begin(), parts.end());
    }
    return whole;
  }

  /// What a name without :QUANT means in the cache, unless that is the safetensors.
  std::optional<std::string> gguf_at_hand() {
    if (!reference_.quant.empty()) return std::nullopt;
    const Names whole = whole_ggufs();
    if (whole.empty() || choose_cached_safetensors(known_files())) return std::nullopt;
    const Names matches = match_gguf(sifted(whole, "", Reach::kDisk), "");
    if (matches.size() != 1 || is_known_accessory(matches[0])) return std::nullopt;
    return matches[0];
  }

  bool is_on_disk(const Names& names) const {
    return std::ranges::all_of(names, [&](const std::string& name) { return snapshot_->is_on_disk(name); });
  }

  bool choose_cached_safetensors(const Names& files) {
    if (!wants_safetensors(files)) return false;
    if (!contains_name(files, kSafetensorsFile) && !snapshot_->is_on_disk(kSafetensorsIndex)) return false;
    weights_ = safetensors_weights(files);
    return is_on_disk(weights_);
  }

  /// Whether the cache alone has the weights. kSure declines files that the full repository might outrank.
  bool choose_cached(Certainty certainty) {
    if (const std::optional<std::string> at_hand = gguf_at_hand()) {
      is_gguf_ = true;
      weights_ = gguf_parts(*at_hand);
      return true;
    }
    const bool sure = certainty == Certainty::kSure;
    const Names files = sure && snapshot_->is_listed() ? snapshot_->listed_files() : snapshot_->linked_files();
    is_gguf_ = !wants_safetensors(files);
    if (!is_gguf_) return choose_cached_safetensors(files);
    const bool guessing = sure && !snapshot_->is_listed();
    const std::string& quant = reference_.quant;
    const Names matches = match_gguf(sifted(files, quant, Reach::kDisk), quant);
    if (matches.size() != 1) return false;
    if (guessing && matches[0] != quant && (is_drafter(matches[0]) || is_known_accessory(matches[0]))) return false;
    weights_ = gguf_parts(matches[0]);
    return is_on_disk(weights_);
  }

  void list_online(bool is_cached) {
    if (client_->settings().offline) {
      fail(ErrorKind::kFailed, "offline", "{}{}{} is not in the cache, and HF_HUB_OFFLINE is set; unset it to download",
           reference_.repository, reference_.quant.empty() ? "" : ":", reference_.quant);
    }
    // A listing on disk cannot say whether the hub still serves its commit.
    if (!is_cached || !snapshot_->list_again(Patience::kFull) || !offers_model(snapshot_->listed_files())) {
      snapshot_->move_to_newest(HubSnapshot::RefMoves::kAtFirstFile);
    }
  }

  void choose_listed() {
    const Names files = snapshot_->listed_files();
    const auto& [repository, revision, quant] = reference_;
    if (quant.empty() && !offers_model(files)) {
      fail(ErrorKind::kBadModel, "no_weights",
           "{} has no GGUF model, {} or {} (PyTorch's .bin files are not read); name a safetensors or GGUF version of "
           "it",
           repository, kSafetensorsFile, kSafetensorsIndex);
    }
    accessories_.clear();
    is_gguf_ = !wants_safetensors(files);
    weights_ = is_gguf_ ? gguf_parts(choose_gguf(sifted(files, quant, Reach::kHub), quant, repository))
                        : safetensors_weights(files);
    for (const std::string& name : weights_) {
      if (snapshot_->listed(name) != nullptr) continue;
      fail(ErrorKind::kBadModel, "missing_shard", "{} lacks the shard {}; use another repository, or tell its owner",
           repository, printable(name));
    }
  }

  bool wants_safetensors(const Names& files) const {
    return reference_.quant.empty() &&
           (contains_name(files, kSafetensorsFile) || contains_name(files, kSafetensorsIndex));
  }

  bool offers_model(const Names& files) const {
    return wants_safetensors(files) || !match_gguf(files, reference_.quant).empty();
  }

  Names safetensors_weights(const Names& files) {
    if (contains_name(files, kSafetensorsFile)) return {kSafetensorsFile};
    mend(kSafetensorsIndex);
    const ByteSourcePtr index = snapshot_->open_small(kSafetensorsIndex);
    return index ? indexed_shards(*index) : Names();
  }

  Names sifted(const Names& files, std::string_view quant, Reach reach) {
    return sift_by_headers(files, quant, [&](const std::string& first) { return role_of(first, reach); });
  }

  /// A file that cannot be read may well be the model; opening it says what is wrong.
  GgufRole role_of(const std::string& first, Reach reach) {
    if (is_known_accessory(first)) return GgufRole::kAccessory;
    const Names parts = gguf_parts(first);
    const auto is_in_reach = [&](const std::string& part) {
      return reach == Reach::kDisk ? snapshot_->is_on_disk(part) : snapshot_->listed(part) != nullptr;
    };
    if (!std::ranges::all_of(parts, is_in_reach)) return GgufRole::kModel;
    try {
      const GgufRole role = role_by_header(open_gguf(first, first, opener(parts)));
      if (role == GgufRole::kAccessory) accessories_.insert(parts.begin(), parts.end());
      return role;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kBadModel) throw;
      return GgufRole::kModel;
    }
  }

  bool is_known_accessory(const std::string& name) const {
    return accessories_.contains(name) || snapshot_->cache().is_noted_accessory(snapshot_->commit(), name);
  }

  bool has_linked_weights() const {
    return !weights_.empty() &&
           std::ranges::all_of(weights_, [&](const std::string& name) { return snapshot_->is_linked(name); });
  }

  OpenModelFile opener(const Names& weights) const {
    return [sources = snapshot_->open_weights(weights), snapshot = snapshot_,
            is_gguf = is_gguf_](const std::string& name) {
      if (const auto found = sources.find(name); found != sources.end()) return found->second;
      // The reader must arrive at the weights chosen here, and no others.
      if (is_gguf || name.ends_with(".safetensors") || name.ends_with(".bin")) return ByteSourcePtr();
      return snapshot->open_small(name);
    };
  }

  /// Nothing if a part is missing.
  std::optional<Quantization> quantization_of(const Names& files, const std::string& first) const {
    const Names parts = gguf_parts(first);
    Quantization each{.label = gguf_selector(files, first), .is_cached = true};
    each.is_chosen = resolved_ && parts == weights_;
    each.model = hub_model_name(reference_.repository, reference_.revision, each.label, first);
    for (const std::string& part : parts) {
      const ListedFile* listed = snapshot_->listed(part);
      const std::optional<uint64_t> size =
          listed != nullptr ? listed->size : regular_file_size(snapshot_->path_of(part));
      if (!size) return std::nullopt;
      each.bytes = checked_add(each.bytes, *size);
      each.is_begun = each.is_begun || snapshot_->is_on_disk(part) ||
                      (listed != nullptr && snapshot_->download_of(part).missing_bytes() < *size);
      each.is_cached = each.is_cached && snapshot_->is_on_disk(part);
    }
    return each;
  }

  HubReference reference_;
  std::shared_ptr<HttpClient> client_;
  std::shared_ptr<HubSnapshot> snapshot_;

  bool is_pulled_ = false;
  bool mends_ = false;
  std::vector<RemoteFile> mended_;
  bool resolved_ = false;
  bool is_gguf_ = false;
  Names weights_;
  std::set<std::string> accessories_;  ///< By their headers.
};

}  // namespace

std::shared_ptr<RemoteModel> make_remote_model(const HubReference& reference, std::shared_ptr<HttpClient> client,
                                               OnDownload on_download) {
  return std::make_shared<HubModel>(reference, std::move(client), std::move(on_download));
}

}  // namespace plimsoll
