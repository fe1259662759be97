#include "model/sizing/stored_parts.h"

#include <algorithm>
#include <tuple>

#include "model/model_config.h"
#include "model/sizing/checked.h"
#include "model/sizing/storage_rules.h"
#include "model/sizing/tensor_names.h"

namespace plimsoll::sizing {
namespace {

/// What a tensor's bytes stand for.
struct Contents {
  std::string storage;
  uint64_t parameters = 0;
  uint64_t columns = 0;
};

constexpr std::string_view kScaleSuffixes[] = {".weight_scale_inv",
                                               ".weight_scale",
                                               ".weight_scale_2",
                                               ".input_scale",
                                               ".weight_global_scale",
                                               ".input_global_scale",
                                               ".input_scale_ub",
                                               ".weight_zero_point",
                                               ".input_zero_point",
                                               ".weight_shape",
                                               ".weight_g_idx",
                                               ".activation_scale",
                                               ".scale",
                                               ".scales",
                                               ".qzeros",
                                               ".g_idx",
                                               "_scales",
                                               "_scale_inv",
                                               "_scale"};

bool is_wide_float(TensorType type) {
  return type == TensorType::F32 || type == TensorType::F16 || type == TensorType::BF16 || type == TensorType::F64;
}

/// The quantized values that a tensor of scales or zero points belongs to; null for any other tensor.
const TensorInfo* owner_of(const TensorCatalog& tensors, const std::string& name) {
  for (const std::string_view suffix : kScaleSuffixes) {
    if (!name.ends_with(suffix)) continue;
    const std::string module = name.substr(0, name.size() - suffix.size());
    for (const char* values : {".weight", ".qweight", ".weight_packed", "_blocks", ""}) {
      const TensorInfo* owner = tensors.find(module + values);
      if (owner != nullptr && !is_wide_float(owner->type)) return owner;
    }
  }
  return nullptr;
}

/// The same in GGUF, where only these two types have scales apart. Any other ".scale" is a learned parameter.
const TensorInfo* gguf_owner_of(const TensorCatalog& tensors, const std::string& name) {
  if (!name.ends_with(".scale") && !name.ends_with(".input_scale")) return nullptr;
  const TensorInfo* owner = tensors.find(name.substr(0, name.rfind('.')) + ".weight");
  return owner != nullptr && (owner->type == TensorType::NVFP4 || owner->type == TensorType::F8_E4M3) ? owner : nullptr;
}

class Unpacker {
 public:
  explicit Unpacker(const Checkpoint& checkpoint)
      : tensors_(checkpoint.tensors), config_(checkpoint, ModelConfig::Purpose::kSize) {
    if (!config_.is_gguf()) rules_.emplace(config_);
  }

  Contents contents_of(const TensorInfo& tensor) const {
    Contents plain{std::string(type_info(tensor.type).name), tensor.elements(),
                   tensor.shape.empty() ? 1 : tensor.shape.back()};
    if (config_.is_gguf() || is_wide_float(tensor.type) || tensor.shape.size() < 2 || is_buffer(tensor.name)) {
      return plain;
    }
    if (plain.storage.starts_with("F8_")) return {"FP8", plain.parameters, plain.columns};
    if (tensor.type == TensorType::F4) return {"MXFP4", plain.parameters, plain.columns};
    if (tensor.type == TensorType::I32) return packed_integers(tensor);
    if (tensor.type == TensorType::U8 || tensor.type == TensorType::I8) return packed_bytes(tensor);
    refuse(tensor);
  }

 private:
  [[noreturn]] void refuse(const TensorInfo& tensor) const {
    config_.refuse("unsupported_type",
                   fmt::format("the packing of {} ({})", printable(tensor.name), type_info(tensor.type).name));
  }

  const TensorInfo* sibling(const TensorInfo& tensor, const char* suffix) const {
    return tensors_.find(tensor.name.substr(0, tensor.name.rfind('.')) + suffix);
  }

  Contents packed_integers(const TensorInfo& tensor) const {
    const std::optional<Scheme> scheme = rules_->packed_scheme(tensor.name.substr(0, tensor.name.rfind('.')));
    const bool is_compressed = tensor.name.ends_with(".weight_packed");
    if (!scheme || !(is_compressed || tensor.name.ends_with(".qweight"))) refuse(tensor);
    const auto unpacked = [&](uint64_t words) { return checked_mul(words, 32) / scheme->bits; };
    if (is_compressed) return {"INT", unpacked(tensor.elements()), unpacked(tensor.shape.back())};
    // Both are [inputs][outputs]. AWQ packs the outputs, and GPTQ the inputs, which its g_idx lists.
    if (scheme->storage == "AWQ") return {"AWQ", unpacked(tensor.elements()), tensor.shape[0]};
    const TensorInfo* order = sibling(tensor, ".g_idx");
    const uint64_t inputs = order != nullptr ? order->elements() : unpacked(tensor.shape[0]);
    return {"GPTQ", checked_mul(inputs, tensor.shape.back()), inputs};
  }

  Contents packed_bytes(const TensorInfo& tensor) const {
    const uint64_t nibbles = checked_mul(tensor.elements(), 2);
    if (tensor.name.ends_with("_blocks")) {
      return {"MXFP4", nibbles, checked_mul(tensor.shape[tensor.shape.size() - 2], 32)};
    }
    const TensorInfo* scales = sibling(tensor, ".weight_scale");
    if (scales == nullptr) scales = sibling(tensor, ".scale");
    if (scales == nullptr) refuse(tensor);
    if (is_wide_float(scales->type) && tensor.type == TensorType::I8) {
      return {"INT", tensor.elements(), tensor.shape.back()};
    }
    const bool is_nvfp4 = scales->type == TensorType::F8_E4M3;
    if (checked_mul(scales->elements(), is_nvfp4 ? 16 : 32) != nibbles) refuse(tensor);
    return {is_nvfp4 ? "NVFP4" : "MXFP4", nibbles, checked_mul(tensor.shape.back(), 2)};
  }

  const TensorCatalog& tensors_;
  ModelConfig config_;
  std::optional<StorageRules> rules_;
};

/// A layer that shares another's cache may still have the weights that would have filled its own.
bool is_unused(const ModelPart& part, std::string_view name, const ModelSizes& model_sizes) {
  if (part.place != ModelPart::Place::kLayer || !model_sizes.layers[part.layer].shares_kv) return false;
  return part.role == ModelPart::Role::kKey || part.role == ModelPart::Role::kValue || name.ends_with("k_norm.weight");
}

void require_embedding(const Checkpoint& checkpoint, const ModelSizes& model_sizes) {
  if (model_sizes.embedding.parameters > 0) return;
  fail(ErrorKind::kBadModel, "missing_tensor", "{} has no token embedding of a known name, {}", checkpoint.path,
       kVariantOrFaultyConversion);
}

}  // namespace

void add_stored_parts(const Checkpoint& checkpoint, ModelSizes& model_sizes) {
  using enum ModelPart::Place;
  const Unpacker unpacker(checkpoint);
  const bool is_gguf = checkpoint.format == ArtifactFormat::kGguf;
  // Some checkpoints have a tensor for each of 100,000 experts, so parts of one kind are merged.
  std::map<std::tuple<ModelPart::Place, int, ModelPart::Role, uint64_t, std::string>, Amount> amounts;
  for (const TensorInfo& tensor : checkpoint.tensors.all()) {
    if (is_recomputed(tensor.name)) continue;
    const TensorInfo* owner = (is_gguf ? gguf_owner_of : owner_of)(checkpoint.tensors, tensor.name);
    const TensorInfo& values = owner != nullptr ? *owner : tensor;
    const ModelPart part = part_named(values.name, values.shape.size() > 1, checkpoint.format,
                                      static_cast<int>(model_sizes.layers.size()));
    if (part.place == kHead && model_sizes.tied) continue;  // A second copy of the embedding.
    const Contents contents = unpacker.contents_of(values);
    const bool counts = owner == nullptr && !is_buffer(tensor.name) && !is_unused(part, tensor.name, model_sizes);
    const uint64_t columns = part.role == ModelPart::Role::kVector ? 0 : contents.columns;
    amounts[{part.place, part.layer, part.role, columns, contents.storage}] +=
        {counts ? contents.parameters : 0, tensor.bytes};
  }
  for (const auto& [key, amount] : amounts) {
    const auto& [place, layer, role, columns, storage] = key;
    model_sizes.parts.push_back({place, role, layer, columns, storage, amount});
  }
  model_sizes.sum_parts();
  model_sizes.tied = model_sizes.head.parameters == 0;
  require_embedding(checkpoint, model_sizes);
}

}  // namespace plimsoll::sizing
