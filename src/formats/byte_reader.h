#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>

#include "base/arithmetic.h"
#include "base/byte_source.h"

namespace plimsoll {

static_assert(std::endian::native == std::endian::little, "Both model formats are read as little-endian");

/// Reads a range of a source from front to back in growing chunks, since each read may be an HTTP request.
class ByteReader {
 public:
  /// The most that one `take` may ask for.
  static constexpr size_t kLongestTake = 256 * kKiB;

  /// Going past `end` throws kBadModel: as a truncated file if the source ends there too, else as too large a header.
  ByteReader(ByteSourcePtr source, uint64_t begin, uint64_t end);

  const ByteSourcePtr& source() const { return source_; }
  uint64_t position() const { return position_; }

  /// The view lasts until the next call.
  std::string_view take(size_t count) {
    if (count > unread_.size()) refill(count);
    const std::string_view taken = unread_.substr(0, count);
    unread_.remove_prefix(count);
    position_ += count;
    return taken;
  }

  template <class T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  void skip(uint64_t count);

 private:
  void require(uint64_t count) const;
  void refill(size_t count);

  ByteSourcePtr source_;
  uint64_t position_;
  uint64_t end_;
  size_t chunk_ = kLongestTake;
  std::unique_ptr<char[]> buffer_;
  std::string_view unread_;
};

}  // namespace plimsoll
