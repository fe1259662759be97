#include <map>
#include <set>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "formats/checkpoint.h"
#include "formats/json_files.h"
#include "formats/safetensors_header.h"
#include "formats/sniff.h"
#include "formats/tensor_checks.h"

namespace plimsoll {
namespace {

constexpr uint64_t kLargestIndex = 64 * kMiB;
constexpr size_t kLongestFileName = 255;

/// model.safetensors.index.json. It is filled in place, as its values point into its set.
struct ShardIndex {
  std::set<std::string, std::less<>> shards;
  std::map<std::string, const std::string*, std::less<>> shard_of;

  /// A tensor that the index does not mention belongs wherever it is found.
  bool places_elsewhere(const std::string& tensor, const std::string& shard) const {
    const auto found = shard_of.find(tensor);
    return found != shard_of.end() && *found->second != shard;
  }
};

/// An index must not lead a reader, or a downloader, out of the model's folder.
bool is_plain_name(std::string_view name) {
  if (name.empty() || name.size() > kLongestFileName || name == "." || name == "..") return false;
  return name.find_first_of("/\\") == std::string_view::npos && printable(name, kLongestFileName) == name;
}

void add_index_entry(ShardIndex& index, const JsonEvent& entry, const ByteSource& source) {
  if (entry.kind != JsonEvent::Kind::kString || !is_plain_name(entry.text)) {
    fail_damaged(source, "bad_index",
                 fmt::format("it puts tensor {} in \"{}\", which is not a plain file name", printable(entry.key),
                             printable(entry.text)));
  }
  if (index.shard_of.size() == TensorCatalog::kMostTensors) {
    fail_damaged(source, "header_too_large", fmt::format("it lists over {} tensors", TensorCatalog::kMostTensors));
  }
  if (!index.shard_of.emplace(entry.key, &*index.shards.emplace(entry.text).first).second) {
    fail_damaged(source, "duplicate_tensor", fmt::format("it lists tensor {} twice", printable(entry.key)));
  }
}

void read_index(const ByteSource& source, ShardIndex& index) {
  refuse_impostor(source, ExpectedContent::kJson);
  bool in_weight_map = false;
  scan_json(source.read_all(kLargestIndex), source.name(), [&](const JsonEvent& event) {
    if (event.depth == 1) in_weight_map = event.kind == JsonEvent::Kind::kObject && event.key == "weight_map";
    if (event.depth == 2 && in_weight_map) add_index_entry(index, event, source);
  });
  if (index.shards.empty()) fail_damaged(source, "bad_index", "it has no weight_map, or an empty one");
}

void add_shard(Checkpoint& checkpoint, const ByteSourcePtr& source, const std::string& name, const ShardIndex& index) {
  for (TensorInfo& tensor : read_safetensors_header(*source)) {
    if (index.places_elsewhere(tensor.name, name)) continue;
    tensor.shard = static_cast<uint32_t>(checkpoint.shards.size());
    checkpoint.tensors.add(std::move(tensor));
  }
  checkpoint.shards.push_back(source);
}

void add_indexed_shards(Checkpoint& checkpoint, const ByteSource& index_source, const OpenModelFile& open) {
  ShardIndex index;
  read_index(index_source, index);
  for (const std::string& name : index.shards) {
    const ByteSourcePtr source = open(name);
    if (!source) {
      fail(ErrorKind::kBadModel, "missing_shard",
           "{} lacks {}, which its index lists; download it into the same folder", checkpoint.path, name);
    }
    add_shard(checkpoint, source, name, index);
  }
  for (const auto& [tensor, shard] : index.shard_of) {
    if (checkpoint.tensors.find(tensor) != nullptr) continue;
    fail(ErrorKind::kBadModel, "missing_tensor",
         "{} in {} lacks tensor {}, which the index puts there; download both again", *shard, checkpoint.path,
         printable(tensor));
  }
}

[[noreturn]] void fail_no_safetensors(const std::string& path, const OpenModelFile& open) {
  if (open("pytorch_model.bin") || open("pytorch_model.bin.index.json")) {
    fail(ErrorKind::kBadModel, "pickle_weights",
         "{} has only PyTorch pickle weights (pytorch_model.bin), which are not read; download its safetensors or GGUF "
         "version, or save it again with transformers' save_pretrained",
         path);
  }
  fail(ErrorKind::kBadModel, "no_weights", "{} has neither {} nor {}; download the weights, or name a GGUF file", path,
       kSafetensorsFile, kSafetensorsIndex);
}

}  // namespace

Checkpoint open_safetensors(const std::string& path, const OpenModelFile& open) {
  // As in transformers, a whole file wins over an index, which an earlier save may have left behind.
  const ByteSourcePtr whole = open(kSafetensorsFile);
  const ByteSourcePtr index = whole ? nullptr : open(kSafetensorsIndex);
  if (!whole && !index) fail_no_safetensors(path, open);

  Checkpoint checkpoint;
  checkpoint.path = path;
  checkpoint.format = ArtifactFormat::kSafeTensors;
  checkpoint.open_sibling = open;
  checkpoint.config = checkpoint.sibling_json("config.json");
  if (!checkpoint.config) {
    fail(ErrorKind::kBadModel, "missing_config",
         "{} has weights but no config.json; download it from the model's repository into the same folder", path);
  }
  if (whole) {
    add_shard(checkpoint, whole, kSafetensorsFile, {});
  } else {
    add_indexed_shards(checkpoint, *index, open);
  }
  return checkpoint;
}

}  // namespace plimsoll
