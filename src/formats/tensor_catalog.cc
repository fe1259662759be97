#include "formats/tensor_catalog.h"

#include "base/arithmetic.h"
#include "base/fail.h"

namespace plimsoll {

uint64_t TensorInfo::elements() const {
  uint64_t product = 1;
  for (const uint64_t size : shape) product = checked_mul(product, size);
  return product;
}

void TensorCatalog::add(TensorInfo tensor) {
  if (tensors_.size() == kMostTensors) {
    fail(ErrorKind::kBadModel, "header_too_large", "the model has over {} tensors; check that it is the right one",
         kMostTensors);
  }
  if (!index_.emplace(tensor.name, tensors_.size()).second) {
    fail(ErrorKind::kBadModel, "duplicate_tensor", "the model has two tensors named {}; download it again",
         printable(tensor.name));
  }
  tensors_.push_back(std::move(tensor));
}

const TensorInfo* TensorCatalog::find(std::string_view name) const {
  const auto found = index_.find(name);
  return found == index_.end() ? nullptr : &tensors_[found->second];
}

}  // namespace plimsoll
