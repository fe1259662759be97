#pragma once

#include <cstddef>
#include <optional>

#include "formats/tensor_type.h"

namespace plimsoll {

/// A BlockLayout says how packing takes a stored block apart.
struct BlockLayout {
  /// Fields of one width, one after another from a byte of the stored block.
  struct Run {
    int first = 0;
    int count = 0;
  };

  /// Words that hold `width` bits of each of 256 weights. As stored, a word serves one group of several runs; packed,
  /// several groups of one run, so that a loop over the runs shifts by constants and reads its memory in order.
  struct Plane {
    int first_word = 0;
    int width = 0;
  };

  Run halves;
  Run words;
  Plane planes[2];
  Run bytes;
  /// If not null, first moves bits within the block to where a shift and a mask give a group's; or moves them back.
  void (*move_bits)(std::byte* block, bool back) = nullptr;
};

/// Nothing for a type that cannot be packed.
std::optional<BlockLayout> block_layout(TensorType type);

}  // namespace plimsoll
