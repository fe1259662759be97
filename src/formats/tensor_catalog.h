#pragma once

// Lists a checkpoint's tensors, and finds them by name.

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tensor_type.h"

namespace plimsoll {

/// Where a tensor is stored. The readers have checked that it lies inside its shard and that its size fits its shape.
struct TensorInfo {
  std::string name;
  TensorType type = TensorType::F32;
  std::vector<uint64_t> shape;  ///< Outermost first, as PyTorch has it, for GGUF too.
  uint32_t shard = 0;           ///< Index into Checkpoint::shards.
  uint64_t offset = 0;          ///< From the start of the shard.
  uint64_t bytes = 0;

  uint64_t elements() const;
};

class TensorCatalog {
 public:
  /// Checkpoints that store each expert apart have a few hundred thousand.
  static constexpr size_t kMostTensors = 2'000'000;

  /// Throws kBadModel if the name is taken, or the catalog is full.
  void add(TensorInfo tensor);
  /// Null if absent.
  const TensorInfo* find(std::string_view name) const;
  const std::vector<TensorInfo>& all() const { return tensors_; }

 private:
  std::vector<TensorInfo> tensors_;
  std::map<std::string, size_t, std::less<>> index_;
};

}  // namespace plimsoll
