#pragma once

#include <vector>

#include "base/byte_source.h"
#include "formats/tensor_catalog.h"

namespace plimsoll {

/// The checked tensors of one safetensors file, in the header's order.
std::vector<TensorInfo> read_safetensors_header(const ByteSource& source);

}  // namespace plimsoll
