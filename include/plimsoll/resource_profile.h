#pragma once

// A ModelResourceProfile holds a model's sizes.

#include <cstdint>
#include <optional>
#include <string>

#include "plimsoll/observed.h"

namespace plimsoll {

enum class ArtifactFormat { kGguf, kSafeTensors };

/// What a model needs, read from its headers alone.
struct ModelResourceProfile {
  static constexpr int kSchemaVersion = 1;

  int schema_version = kSchemaVersion;
  std::string path;
  ArtifactFormat artifact_format = ArtifactFormat::kGguf;
  std::optional<std::string> model_family;
  std::optional<std::string> architecture;
  std::optional<uint64_t> tensor_count;
  std::optional<uint64_t> checkpoint_shards;

  Observed<uint64_t> stored_tensor_bytes;  ///< Tensor payloads, without headers or padding.
  Observed<uint64_t> largest_stored_tensor_bytes;
  Observed<uint64_t> materialized_parameter_bytes;   ///< In the run-time encoding; tied tensors once.
  Observed<uint64_t> pinned_parameter_bytes;         ///< Outside the repeated layers: embeddings, final norm, head.
  Observed<uint64_t> largest_execution_group_bytes;  ///< The largest layer.
  Observed<uint64_t> largest_adjacent_execution_groups_bytes;  ///< The largest two neighbouring layers.
  Observed<uint64_t> expert_parameter_bytes;                   ///< Routed experts only.
  Observed<uint64_t> lookup_table_bytes;                       ///< Per-token tables besides the input embedding.
  Observed<uint64_t> embedded_draft_layers;                    ///< Multi-token-prediction layers.

  /// A profile in which every Observed field is unavailable.
  static ModelResourceProfile unmeasured(std::string path, ArtifactFormat format);

  bool operator==(const ModelResourceProfile&) const = default;
};

}  // namespace plimsoll
