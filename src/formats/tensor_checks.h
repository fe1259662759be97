#pragma once

// Checks the sizes and offsets of tensors, for the readers of both formats.

#include <cstdint>
#include <span>
#include <string_view>

#include "base/byte_source.h"
#include "base/fail.h"
#include "formats/tensor_catalog.h"

namespace plimsoll {

constexpr size_t kLongestTensorName = 1024;
constexpr size_t kMostDimensions = 8;

/// Throws kBadModel: "FILE is damaged: CAUSE; download it again".
template <class... Args>
[[noreturn]] void fail_damaged(const ByteSource& source, std::string_view code, fmt::format_string<Args...> cause,
                               Args&&... args) {
  fail(ErrorKind::kBadModel, code, "{} is damaged: {}; download it again", source.name(),
       fmt::format(cause, std::forward<Args>(args)...));
}

/// The bytes that a tensor's type and shape call for. An overflow is refused with the tensor's name.
uint64_t checked_tensor_bytes(const TensorInfo& tensor, const ByteSource& source);

/// Makes offsets that count from `data_start` count from the start of `source`, and checks that the tensors lie inside
/// it and apart from each other.
void place_tensors(std::span<TensorInfo> tensors, uint64_t data_start, const ByteSource& source);

}  // namespace plimsoll
