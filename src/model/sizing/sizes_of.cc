#include <algorithm>

#include "model/describe_model.h"
#include "model/model_sizes.h"
#include "model/sizing/gguf_layers.h"
#include "model/sizing/outline.h"
#include "model/sizing/storage_rules.h"
#include "model/sizing/stored_parts.h"
#include "model/sizing/tensor_names.h"
#include "model/sizing/towers.h"

namespace plimsoll {
namespace sizing {
namespace {

TensorType float_type(const ModelConfig& settings, bool is_quantized, std::vector<Finding>& findings) {
  for (const ModelConfig& each : {settings, settings.outermost()}) {
    for (const std::string_view key : {"dtype", "torch_dtype"}) {
      const std::optional<std::string> name = each.text({key});
      if (name == "bfloat16") return TensorType::BF16;
      if (name == "float16") return TensorType::F16;
      if (name == "float32") return TensorType::F32;
      if (name && name != "auto") fail_not_understood(each, "unsupported_type", "the dtype " + printable(*name));
    }
  }
  const TensorType assumed = is_quantized ? TensorType::BF16 : TensorType::F32;
  findings.push_back({Finding::Level::kWarning, "dtype_assumed",
                      fmt::format("the config names no dtype, so floats are taken to be {}", type_info(assumed).name)});
  return assumed;
}

bool can_be_quantized(const ModelPart& part) {
  using enum ModelPart::Place;
  return part.role != ModelPart::Role::kVector && part.role != ModelPart::Role::kRouter && part.place != kEmbedding &&
         part.place != kLookup;
}

void add_outlined_parts(const Outline& outline, ModelSizes& model) {
  const StorageRules rules(outline.settings);
  const TensorType floats = float_type(outline.settings, rules.quantizes(), model.findings);
  const std::string float_name(type_info(floats).name);
  for (const OutlinedTensor& tensor : outline.tensors) {
    ModelPart part = part_named(tensor.module + ".weight", tensor.columns > 0, model.format, kMostLayers);
    const std::optional<Scheme> scheme = can_be_quantized(part) ? rules.scheme_of(tensor.module) : std::nullopt;
    const uint64_t each = checked_mul(tensor.rows, std::max<uint64_t>(tensor.columns, 1));
    const uint64_t bytes = scheme ? scheme->bytes(tensor.rows, tensor.columns) : stored_bytes(floats, each);
    part.columns = tensor.columns;
    part.storage = scheme ? std::string(scheme->storage) : float_name;
    part.amount = {checked_mul(each, tensor.copies), checked_mul(bytes, tensor.copies)};
    model.parts.push_back(std::move(part));
  }
  const std::optional<uint64_t> towers = tower_parameters(outline.settings.outermost(), model.width);
  if (!towers) model.towers_unknown = "the config describes vision or audio towers whose sizes Plimsoll cannot derive";
  if (towers.value_or(0) > 0) {
    model.parts.push_back(
        {.place = ModelPart::Place::kTower, .storage = float_name, .amount = {*towers, stored_bytes(floats, *towers)}});
  }
  model.sum_parts();
}

/// The config and the tensors must tell the same story, or the cache sizes would be those of another model.
void check_against_tensors(const Checkpoint& checkpoint, const ModelSizes& model) {
  for (size_t i = 0; i < model.layers.size(); ++i) {
    const LayerSizes& layer = model.layers[i];
    const bool may_be_empty = model.architecture == "deci" || model.architecture == "nemotron-nas";
    if ((layer.dense.bytes > 0 || may_be_empty) && (layer.experts > 0) == (layer.routed.bytes > 0)) continue;
    fail(ErrorKind::kBadModel, "missing_tensor",
         "{}: the tensors of layer {} are missing or do not suit the model's settings, {}", checkpoint.path, i,
         kVariantOrFaultyConversion);
  }
}

/// Plans divide by the queries that share a KV head, and by a head's width.
void check_heads(const Checkpoint& checkpoint, const ModelSizes& model) {
  for (const LayerSizes& layer : model.layers) {
    if (layer.kv_heads > layer.heads) {
      ModelConfig(checkpoint)
          .reject({"num_key_value_heads", "attention.head_count_kv"}, "is above the number of heads");
    }
    if (layer.heads > 0 && (layer.key_width == 0 || layer.value_width == 0)) {
      ModelConfig(checkpoint).reject({"head_dim", "attention.key_length"}, "leaves heads of no width");
    }
  }
}

void note_fp8_scales(const Checkpoint& checkpoint, ModelSizes& model) {
  if (!model.bytes_by_type.contains("FP8")) return;
  const ModelConfig settings(checkpoint);
  if (!settings.fp8_block().empty() && settings.quantization()->text({"quant_method"}) == "fp8") return;
  model.findings.push_back({Finding::Level::kInfo, std::string(kFp8WithoutBlocks),
                            "the FP8 weights do not have DeepSeek's scales by block"});
}

ModelSizes from_config(const Checkpoint& checkpoint) {
  const Outline outline = outline_of(checkpoint);
  ModelSizes model = outline.model;
  model.estimated = true;
  add_outlined_parts(outline, model);
  model.findings.push_back({Finding::Level::kInfo, "config_only",
                            fmt::format("sizes are estimated from the config alone{}",
                                        model.draft_layers > 0 ? ", without the draft layers that it declares" : "")});
  return model;
}

ModelSizes from_headers(const Checkpoint& checkpoint) {
  const bool is_gguf = checkpoint.format == ArtifactFormat::kGguf;
  ModelSizes model = is_gguf ? read_gguf_layers(checkpoint) : outline_of(checkpoint).model;
  add_stored_parts(checkpoint, model);
  check_against_tensors(checkpoint, model);
  return model;
}

}  // namespace
}  // namespace sizing

ModelSizes sizes_of(const Checkpoint& checkpoint) {
  ModelSizes model = checkpoint.config_only() ? sizing::from_config(checkpoint) : sizing::from_headers(checkpoint);
  sizing::check_heads(checkpoint, model);
  if (engine_knows_architecture(checkpoint)) model.family = model.architecture;
  sizing::note_fp8_scales(checkpoint, model);
  if (std::ranges::any_of(model.layers, [](const LayerSizes& layer) { return layer.compression > 0; })) {
    model.state_unknown = "the buffers of compressed attention are not derived";
  }
  checked_add(model.text().bytes, (model.towers + model.draft).bytes);  // So that no later sum can overflow.
  return model;
}

}  // namespace plimsoll
