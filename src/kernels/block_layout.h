#pragma once

#include <cstddef>

#include "formats/tensor_type.h"

namespace plimsoll {

/// How packing takes a stored block apart.
struct BlockLayout {
  /// Fields of one width, one after another from a byte of the stored block.
  struct Run {
    int first = 0;
    int count = 0;
  };

  Run halves;
  Run words;
  Run bytes;
  /// If not null, first moves bits within the block to where a shift and a mask give a group's; or moves them back.
  void (*move_bits)(std::byte* block, bool back) = nullptr;
};

BlockLayout block_layout(TensorType type);

}  // namespace plimsoll
