#include "program/cache_shape.h"

#include "base/arithmetic.h"

namespace plimsoll {

size_t CacheShape::key_bytes() const {
  const uint64_t block = type_info(type).block_values;
  const int shared = values_in_keys ? value_width : 0;
  return stored_bytes(type, round_up(key_width - shared, block) + round_up(shared, block));
}

size_t CacheShape::value_bytes() const {
  return values_in_keys ? 0 : stored_bytes(type, round_up(value_width, type_info(type).block_values));
}

}  // namespace plimsoll
