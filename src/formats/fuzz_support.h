#pragma once

// Holds what the fuzzers of both model formats share.

#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "formats/checkpoint.h"
#include "formats/dequantize.h"

namespace plimsoll {

/// One fuzzer input holds several files, with this line between them.
inline std::vector<std::string> split_files(std::string_view input) {
  constexpr std::string_view kSeparator = "\n--file--\n";
  std::vector<std::string> files;
  for (size_t end = 0; (end = input.find(kSeparator)) != std::string_view::npos;) {
    files.emplace_back(input.substr(0, end));
    input.remove_prefix(end + kSeparator.size());
  }
  files.emplace_back(input);
  return files;
}

/// Aborts unless the catalog keeps TensorInfo's promises, and decodes every tensor that can be decoded.
inline void check_tensors(const Checkpoint& checkpoint) {
  for (const TensorInfo& tensor : checkpoint.tensors.all()) {
    const ByteSource& shard = *checkpoint.shards.at(tensor.shard);
    if (tensor.offset > shard.size() || tensor.bytes > shard.size() - tensor.offset) std::abort();
    if (tensor.bytes != stored_bytes(tensor.type, tensor.elements())) std::abort();
    if (checkpoint.tensors.find(tensor.name) != &tensor) std::abort();
    if (!can_dequantize(tensor.type)) continue;
    std::vector<std::byte> stored(tensor.bytes);
    std::vector<float> values(tensor.elements());
    shard.read(tensor.offset, stored);
    dequantize(tensor.type, stored.data(), values);
  }
}

}  // namespace plimsoll
