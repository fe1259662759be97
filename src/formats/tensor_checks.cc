#include "formats/tensor_checks.h"

#include <algorithm>
#include <vector>

#include "base/fail.h"

namespace plimsoll {
namespace {

void check_apart(std::span<const TensorInfo> tensors, const ByteSource& source) {
  std::vector<const TensorInfo*> in_order;
  for (const TensorInfo& tensor : tensors) {
    if (tensor.bytes != 0) in_order.push_back(&tensor);
  }
  std::sort(in_order.begin(), in_order.end(), [](const auto* a, const auto* b) { return a->offset < b->offset; });
  for (size_t i = 1; i < in_order.size(); ++i) {
    const TensorInfo& before = *in_order[i - 1];
    if (before.offset + before.bytes > in_order[i]->offset) {
      fail_damaged(source, "overlapping_tensors", "tensors {} and {} overlap", printable(before.name),
                   printable(in_order[i]->name));
    }
  }
}

}  // namespace

uint64_t checked_tensor_bytes(const TensorInfo& tensor, const ByteSource& source) {
  const TensorTypeInfo& type = type_info(tensor.type);
  // Zeros are left out of the bound, so that no product of a tensor's dimensions can overflow later.
  uint64_t bound = type.block_bytes;
  for (const uint64_t size : tensor.shape) {
    if (__builtin_mul_overflow(bound, std::max<uint64_t>(size, 1), &bound)) {
      fail_damaged(source, "size_overflow", "the shape of tensor {} overflows", printable(tensor.name));
    }
  }
  return stored_bytes(tensor.type, tensor.elements());
}

void place_tensors(std::span<TensorInfo> tensors, uint64_t data_start, const ByteSource& source) {
  uint64_t needed = 0;
  for (TensorInfo& tensor : tensors) {
    uint64_t end = 0;
    if (__builtin_add_overflow(data_start, tensor.offset, &tensor.offset) ||
        __builtin_add_overflow(tensor.offset, tensor.bytes, &end)) {
      fail_damaged(source, "size_overflow", "the offset of tensor {} overflows", printable(tensor.name));
    }
    needed = std::max(needed, end);
  }
  for (const TensorInfo& tensor : tensors) {
    if (tensor.offset + tensor.bytes > source.size()) {
      fail(ErrorKind::kBadModel, "truncated_file",
           "{} is cut short: it has {} of {} bytes, and tensor {} lies past its end; download it again", source.name(),
           source.size(), needed, printable(tensor.name));
    }
  }
  check_apart(tensors, source);
}

}  // namespace plimsoll
