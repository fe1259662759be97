#pragma once

// Parses and builds the file names of a model that is split into shards.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace plimsoll {

/// The name of one part of a split model, such as "model-00002-of-00003.gguf". Both formats use the pattern.
struct SplitName {
  std::string stem;     ///< "model"
  uint32_t number = 0;  ///< From 1.
  uint32_t count = 0;
  std::string extension;  ///< ".gguf"

  /// Nothing for any other name.
  static std::optional<SplitName> parse(std::string_view name);
  std::string part(uint32_t part_number) const;
};

/// `name` itself unless it is split.
std::string first_part_of(const std::string& name);

}  // namespace plimsoll
