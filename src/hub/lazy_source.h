#pragma once

#include <functional>

#include "base/byte_source.h"

namespace plimsoll {

/// A source whose size is known, and whose bytes come from `open`, which the first read calls.
ByteSourcePtr open_lazily(std::string name, uint64_t size, std::function<ByteSourcePtr()> open);

}  // namespace plimsoll
