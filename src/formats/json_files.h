#pragma once

// Reads a model's JSON files, as a tree or as a stream of events.

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "base/byte_source.h"
#include "base/json.h"

namespace plimsoll {

/// A model's small JSON file, such as config.json. Throws kBadModel unless it is an object of at most 16 MiB.
std::shared_ptr<const Json> read_json_object(const ByteSource& source);

/// Whether an object is a model's config, rather than one of its other JSON files.
bool names_model_type(const Json& object);

struct JsonEvent {
  enum class Kind { kObject, kArray, kEnd, kString, kUnsigned, kOtherValue };

  Kind kind;
  size_t depth;          ///< 0 for the root, at its start and at its end.
  std::string_view key;  ///< Of an object's member; else empty.
  std::string_view text;
  uint64_t number;
};

/// Walks standard JSON without building a tree. Throws kBadModel, naming `name`, for bad syntax or deep nesting.
void scan_json(std::string_view text, std::string_view name, const std::function<void(const JsonEvent&)>& visit);

/// Visits each member of the weight_map in a model.safetensors.index.json.
void scan_shard_index(const ByteSource& index, const std::function<void(const JsonEvent&)>& visit);

/// The files that model.safetensors.index.json names. The names are not checked.
std::vector<std::string> indexed_shards(const ByteSource& index);

}  // namespace plimsoll
