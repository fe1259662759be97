#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

/// A GGUF file's keys and values. Arrays stay in the file until asked for, so a header costs little memory.
/// A getter gives nothing for an absent key, and throws kBadModel for a value of another type.
class GgufMetadata {
 public:
  bool contains(std::string_view key) const;
  std::optional<int64_t> integer(std::string_view key) const;
  std::optional<double> number(std::string_view key) const;  ///< Of a float or an integer.
  std::optional<bool> boolean(std::string_view key) const;
  std::optional<std::string> string(std::string_view key) const;

  /// Nothing if the key is absent or its value is not an array.
  std::optional<uint64_t> array_size(std::string_view key) const;
  std::optional<std::vector<int32_t>> integers(std::string_view key) const;  ///< Of integers or booleans.
  std::optional<std::vector<float>> numbers(std::string_view key) const;
  /// Streams an array of strings; false if the key is absent.
  bool for_each_string(std::string_view key, const std::function<void(std::string_view)>& visit) const;
};

}  // namespace plimsoll
