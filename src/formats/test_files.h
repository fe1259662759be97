#pragma once

// Builds small GGUF and safetensors files for tests. They check nothing, so that they can write damaged files too.

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "formats/checkpoint.h"
#include "formats/gguf_metadata.h"

namespace plimsoll {

template <class T>
std::string raw_bytes(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <class T>
std::string raw_bytes(const std::vector<T>& values) {
  std::string bytes;
  for (const T& value : values) bytes += raw_bytes(value);
  return bytes;
}

/// Shapes are outermost first, as in TensorInfo.
inline std::string zero_tensor(TensorType type, const std::vector<uint64_t>& shape) {
  std::string zeros(stored_bytes(type, TensorInfo{.shape = shape}.elements()), '\0');
  return zeros;
}

class GgufWriter {
 public:
  /// The value's C++ type picks the GGUF type: an integer, a float, a bool, a string, or a std::vector of one.
  template <class T>
  GgufWriter& set(std::string_view key, const T& value) {
    return set_raw(key, tag<T>(), encode(value));
  }

  GgufWriter& set_raw(std::string_view key, GgufValueType type, const std::string& encoded) {
    keys_ += encode(key) + raw_bytes(type) + encoded;
    ++key_count_;
    return *this;
  }

  /// Call it before the first tensor.
  GgufWriter& align(uint32_t alignment) {
    alignment_ = alignment;
    return set("general.alignment", alignment);
  }

  /// Zeros, unless there is `data`.
  GgufWriter& tensor(std::string_view name, TensorType type, const std::vector<uint64_t>& shape,
                     const std::string& data = {}) {
    data_.resize(round_up(data_.size(), alignment_));
    describe_tensor(name, static_cast<uint32_t>(type), shape, data_.size());
    data_ += data.empty() ? zero_tensor(type, shape) : data;
    return *this;
  }

  /// An entry in the header, without data.
  GgufWriter& describe_tensor(std::string_view name, uint32_t type, std::vector<uint64_t> shape, uint64_t offset) {
    std::reverse(shape.begin(), shape.end());
    tensors_ += encode(name) + raw_bytes(static_cast<uint32_t>(shape.size())) + raw_bytes(shape) + raw_bytes(type) +
                raw_bytes(offset);
    ++tensor_count_;
    return *this;
  }

  std::string bytes(uint32_t version = 3) const {
    std::string file =
        "GGUF" + raw_bytes(version) + raw_bytes(tensor_count_) + raw_bytes(key_count_) + keys_ + tensors_;
    if (tensor_count_ != 0) file.resize(round_up(file.size(), alignment_));
    return file + data_;
  }

  /// The file, opened from memory.
  Checkpoint open() const {
    return open_gguf("test.gguf", "test.gguf", [&](const std::string& name) { return memory_source(name, bytes()); });
  }

 private:
  template <class T>
  static constexpr GgufValueType tag() {
    using enum GgufValueType;
    if constexpr (std::is_same_v<T, bool>) return kBool;
    if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? kFloat32 : kFloat64;
    if constexpr (std::is_unsigned_v<T>)
      return sizeof(T) == 1 ? kUint8 : sizeof(T) == 2 ? kUint16 : sizeof(T) == 4 ? kUint32 : kUint64;
    if constexpr (std::is_signed_v<T>)
      return sizeof(T) == 1 ? kInt8 : sizeof(T) == 2 ? kInt16 : sizeof(T) == 4 ? kInt32 : kInt64;
    return std::is_convertible_v<T, std::string_view> ? kString : kArray;
  }

  template <class T>
  static std::string encode(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return raw_bytes(value);
    } else if constexpr (tag<T>() == GgufValueType::kString) {
      const std::string_view text = value;
      return raw_bytes(uint64_t{text.size()}).append(text);
    } else {
      using Element = typename T::value_type;
      std::string encoded = raw_bytes(tag<Element>()) + raw_bytes(uint64_t{value.size()});
      for (const auto& element : value) encoded += encode<Element>(element);
      return encoded;
    }
  }

  uint64_t alignment_ = 32;
  uint64_t key_count_ = 0;
  uint64_t tensor_count_ = 0;
  std::string keys_;
  std::string tensors_;
  std::string data_;
};

inline std::string safetensors_bytes(const std::string& header, const std::string& data) {
  return raw_bytes(uint64_t{header.size()}) + header + data;
}

class SafetensorsWriter {
 public:
  /// Zeros, unless there is `data`.
  SafetensorsWriter& tensor(std::string_view name, TensorType type, const std::vector<uint64_t>& shape,
                            const std::string& data = {}) {
    std::string sizes;
    for (const uint64_t size : shape) sizes += (sizes.empty() ? "" : ",") + std::to_string(size);
    const size_t begin = data_.size();
    data_ += data.empty() ? zero_tensor(type, shape) : data;
    entries_ += fmt::format(R"(,"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name, type_info(type).name,
                            sizes, begin, data_.size());
    return *this;
  }

  std::string bytes() const { return safetensors_bytes(R"({"__metadata__":{"format":"pt"})" + entries_ + "}", data_); }

 private:
  std::string entries_;
  std::string data_;
};

/// A model's folder in memory, from file names to their bytes.
inline OpenModelFile memory_files(std::map<std::string, std::string> files) {
  return [files = std::move(files)](const std::string& name) {
    const auto found = files.find(name);
    return found == files.end() ? nullptr : memory_source(name, found->second);
  };
}

}  // namespace plimsoll
