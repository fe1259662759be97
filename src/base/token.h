#pragma once

#include <cstdint>

namespace plimsoll {

/// An index into a model's vocabulary.
using Token = int32_t;

}  // namespace plimsoll
