#pragma once

// Writes the header of a GGUF file.

#include <map>
#include <span>
#include <string>

#include "formats/tensor_catalog.h"

namespace plimsoll {

/// The header of a GGUF file of version 3, padded to where its tensors start. Sets each tensor's `bytes`, and its
/// `offset` from the start of the file; they follow one another at multiples of `alignment`.
std::string gguf_header(const std::map<std::string, std::string>& texts, std::span<TensorInfo> tensors,
                        uint32_t alignment);

}  // namespace plimsoll
