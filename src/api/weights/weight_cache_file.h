#pragma once

// What a weight cache holds: a GGUF file with a tensor of checksums, and then one for each quantized Weight, in the
// order of the ModelSpec.

#include <map>

#include "api/weights/weight_cache.h"
#include "os/file.h"

namespace plimsoll {

constexpr const char* kCacheKeyField = "plimsoll.cache.key";
constexpr const char* kCacheSourceField = "plimsoll.cache.source";

/// The panels of a quantized_spec() that a cache holds.
uint64_t cached_panels(const ModelSpec& spec);
/// Their names, types and shapes.
std::vector<TensorInfo> cache_tensors(const ModelSpec& spec, const Checkpoint& source);

/// Fills an empty file and flushes it to the disk. The header comes last, so an unfinished file is no GGUF file.
void write_cache_file(const os::File& file, const std::filesystem::path& path,
                      const std::map<std::string, std::string>& texts, const Program& program, const Checkpoint& source,
                      const WeightCacheOptions& options);

}  // namespace plimsoll
