#pragma once

// Defines the type of a token id.

#include <cstdint>

namespace plimsoll {

/// An index into a model's vocabulary.
using Token = int32_t;

}  // namespace plimsoll
