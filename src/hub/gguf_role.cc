#include "hub/gguf_role.h"

#include <algorithm>
#include <set>

#include "hub/gguf_choice.h"

namespace plimsoll {
namespace {

using Names = std::vector<std::string>;
using RoleOf = std::function<GgufRole(const std::string&)>;

/// A header with its vocabulary can be 15 MB. Where more files than this fit, the user is asked instead.
constexpr size_t kMostHeadersRead = 4;

/// "X-MTP-Q4_K_M.gguf" may be a drafter, or a whole model that has kept its draft layers.
Names models_named_like_drafters(Names files, std::string_view quant, const RoleOf& role_of) {
  std::erase_if(files, [](const std::string& name) { return !is_drafter(name); });
  Names whole;
  const Names candidates = gguf_models(files);
  size_t read = 0;
  for (const std::string& first : candidates) {
    if (match_gguf({first}, quant).empty() || ++read > kMostHeadersRead) continue;
    if (role_of(first) != GgufRole::kModelWithDraftLayers) continue;
    for (const std::string& part : gguf_parts(first)) whole.push_back(part);
  }
  return whole;
}

}  // namespace

GgufRole role_by_header(const Checkpoint& checkpoint) {
  const GgufMetadata& metadata = checkpoint.metadata;
  const std::string architecture = metadata.string("general.architecture").value_or("");
  if (is_auxiliary_gguf(metadata) || is_drafter(architecture) || architecture.ends_with("assistant")) {
    return GgufRole::kAuxiliary;
  }
  const int64_t draft_layers = metadata.integer(architecture + ".nextn_predict_layers").value_or(0);
  if (draft_layers <= 0) return GgufRole::kModel;
  // Draft layers saved apart keep the model's architecture and settings, and their places after its last layer.
  const bool has_first_layer = std::ranges::any_of(
      checkpoint.tensors.all(), [](const TensorInfo& tensor) { return tensor.name.starts_with("blk.0."); });
  const bool has_other_layers = metadata.integer(architecture + ".block_count").value_or(0) > draft_layers;
  return has_first_layer && has_other_layers ? GgufRole::kModelWithDraftLayers : GgufRole::kAuxiliary;
}

Names filter_by_headers(const Names& files, std::string_view quant, const RoleOf& role_of) {
  if (is_gguf(std::string(quant))) return files;
  Names left = files;
  std::set<std::string> read;
  for (bool filtered = true; filtered;) {
    filtered = false;
    Names unread = match_gguf(left, quant);
    std::erase_if(unread, [&](const std::string& first) { return read.contains(first); });
    if (read.size() + unread.size() > kMostHeadersRead) break;
    for (const std::string& first : unread) {
      read.insert(first);
      if (role_of(first) != GgufRole::kAuxiliary) continue;
      for (const std::string& part : gguf_parts(first)) std::erase(left, part);
      filtered = true;
    }
  }
  if (gguf_models(left).empty()) return files;  // Auxiliary files are then what the repository is for.
  if (!match_gguf(left, quant).empty()) return left;
  Names whole = models_named_like_drafters(left, quant, role_of);
  return whole.empty() ? left : whole;
}

}  // namespace plimsoll
