#include "api/fingerprint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/fnv_hash.h"
#include "plimsoll/error.h"

namespace plimsoll {
namespace {

/// Hashes are added up, so the order of keys does not count, and nor does the spelling of a number.
uint64_t sum_of_leaves(const Json& value, const std::string& path) {
  if (value.is_number()) return fnv_hash(fmt::format("{}={:.9g}", path, value.get<double>()));
  if (!value.is_structured()) return fnv_hash(fmt::format("{}={}", path, dump_json(value)));
  uint64_t sum = 0;
  // The path is cut to its own hash, since a long key would otherwise be hashed again for each value under it.
  const uint64_t parent = fnv_hash(path);
  for (const auto& [key, member] : value.items()) {
    if (key.starts_with('_') || key == "transformers_version") continue;
    sum += sum_of_leaves(member, fmt::format("{}/{}", parent, key));
  }
  return sum;
}

uint64_t hash_of_gguf_settings(const GgufMetadata& metadata) {
  try {
    const std::string architecture = metadata.string("general.architecture").value_or("");
    return fnv_hash(fmt::format("{}/{}/{}", architecture, metadata.string("general.name").value_or(""),
                                metadata.integer(architecture + ".context_length").value_or(0)));
  } catch (const Error&) {
    return 0;  // A name that is not a string does not stop a model from running.
  }
}

}  // namespace

std::string fingerprint_of(const Checkpoint& checkpoint) {
  uint64_t tensors = 0;
  for (const TensorInfo& tensor : checkpoint.tensors.all()) {
    tensors +=
        fnv_hash(fmt::format("{}/{}/{}", tensor.name, type_info(tensor.type).name, fmt::join(tensor.shape, "x")));
  }
  const uint64_t settings =
      checkpoint.config ? sum_of_leaves(*checkpoint.config, "") : hash_of_gguf_settings(checkpoint.metadata);
  return fmt::format("{:016x}{:016x}", tensors, settings);
}

}  // namespace plimsoll
