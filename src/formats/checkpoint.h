#pragma once

// Opens a GGUF or safetensors model, and reads its headers.

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/byte_source.h"
#include "base/json.h"
#include "formats/gguf_metadata.h"
#include "formats/tensor_catalog.h"
#include "plimsoll/resource_profile.h"

namespace plimsoll {

constexpr const char* kSafetensorsFile = "model.safetensors";
constexpr const char* kSafetensorsIndex = "model.safetensors.index.json";

/// Opens a file of a model by its name within the model's folder or repository. Null if there is no such file.
using OpenModelFile = std::function<ByteSourcePtr(const std::string& name)>;

/// A model's headers, in either format. No weights have been read.
struct Checkpoint {
  std::string path;  ///< As the user named it.
  ArtifactFormat format = ArtifactFormat::kGguf;
  std::vector<ByteSourcePtr> shards;
  TensorCatalog tensors;
  GgufMetadata metadata;               ///< Empty for safetensors.
  std::shared_ptr<const Json> config;  ///< config.json, an object; null for GGUF.
  OpenModelFile open_sibling;          ///< For tokenizer.json and the like. Finds nothing for GGUF.

  void add_shard(ByteSourcePtr source, std::vector<TensorInfo> its_tensors);
  /// There is a config, and no weights.
  bool config_only() const { return config != nullptr && shards.empty(); }
  /// A JSON object among the model's small files, such as generation_config.json. Null if there is no such file.
  std::shared_ptr<const Json> sibling_json(const std::string& name) const;
};

/// Whether the file is an image projector, an adapter or an importance matrix.
bool is_auxiliary_gguf(const GgufMetadata& metadata);

enum class Weights { kRequired, kOptional };

/// A GGUF file (any part of a split one), a folder with one GGUF model, a folder with config.json and safetensors, or
/// one of those files in it. A config without weights, in a folder or alone and of any name, fails with the code
/// "no_weights" unless they are optional.
Checkpoint open_checkpoint(const std::filesystem::path& path, Weights weights = Weights::kRequired);

/// The same for files that may be elsewhere. `file_name` is any part of a split file.
Checkpoint open_gguf(const std::string& path, const std::string& file_name, const OpenModelFile& open);
Checkpoint open_safetensors(const std::string& path, const OpenModelFile& open);

}  // namespace plimsoll
