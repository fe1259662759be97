#pragma once

// Writes keys and values to a page (see CacheHead), and makes a page ready for attention's products.

#include "backends/cpu/kernels/generic/float_matmul.h"
#include "formats/transpose.h"

namespace plimsoll::generic {

template <class S>
PLIMSOLL_INLINE size_t page_of(const CacheHead& cache, int position) {
  return static_cast<size_t>(cache.pages[position / kPageTokens % cache.page_count]);
}

/// Converts `count` floats and writes them `stride` elements apart. False if one was clipped.
template <class S, class Element>
PLIMSOLL_INLINE bool write_elements(const float* values, int count, std::byte* out, size_t stride) {
  typename S::F extreme{};
  for (int first = 0; first < count; first += S::kLanes) {
    const int lanes = min<S>(S::kLanes, count - first);
    typename S::F vector{};
    if (lanes == S::kLanes) {
      vector = load<S>(values + first);
    } else {
      __builtin_memcpy(&vector, values + first, lanes * sizeof(float));
    }
    extreme = max<S>(extreme, max<S>(vector, -vector));
    std::byte converted[sizeof(vector)];
    Element::write(converted, vector);
    for (int lane = 0; lane < lanes; ++lane) {
      __builtin_memcpy(out + (first + lane) * stride * Element::kBytes, converted + lane * Element::kBytes,
                       Element::kBytes);
    }
  }
  return !(S::largest(extreme) > Element::kLargest);  // A NaN is kept, and shows in the logits.
}

template <class S, class Element>
bool store_floats(const CacheHead& cache, int position, const float* key, const float* value) {
  const size_t page_start = page_of<S>(cache, position) * kPageTokens;
  const size_t slot = position % kPageTokens;
  const bool key_fits = write_elements<S, Element>(
      key, cache.key_width, cache.keys + (page_start * cache.key_width + slot) * Element::kBytes, kPageTokens);
  if (cache.values == nullptr) return key_fits;
  return write_elements<S, Element>(value, cache.value_width,
                                    cache.values + (page_start + slot) * cache.value_width * Element::kBytes, 1) &&
         key_fits;
}

/// Blocks of 32 channels with one F16 scale, as large as Q8_0's and Q4_0's. A block is first turned by a Hadamard
/// matrix, which spreads an outlying channel over all 32 and so leaves more levels for the others. Queries are turned
/// too, which keeps their products, and attention's sums are turned back.
///
/// A key page is, for each block: the tokens' scales, then [byte][token]. A value page is, for each token and block:
/// the scale, then the bytes. With 4 bits, byte i holds channels i and 16 + i.
template <class S, int kBits>
class QuantizedCache {
 public:
  static bool store(const CacheHead& cache, int position, const float* key, const float* value) {
    const size_t page = page_of<S>(cache, position);
    const int slot = position % kPageTokens;
    std::byte* out = cache.keys + page * kPageTokens * row_bytes(key_width(cache));
    bool fits = true;
    for_key_blocks(cache, [&](int first, int count) {
      fits &= round_block(key + first, count, out + 2 * slot, out + 2 * kPageTokens + slot, kPageTokens);
      out += kPageTokens * kBlockBytes;
    });
    if (cache.values == nullptr) return fits;
    out = cache.values + (page * kPageTokens + slot) * row_bytes(padded(cache.value_width));
    for (int first = 0; first < cache.value_width; first += kCacheBlock, out += kBlockBytes) {
      fits &= round_block(value + first, min<S>(kCacheBlock, cache.value_width - first), out, out + 2, 1);
    }
    return fits;
  }

  static int padded(int width) { return (width + kCacheBlock - 1) / kCacheBlock * kCacheBlock; }
  /// Values that are a part of the keys start a block of their own.
  static int key_width(const CacheHead& cache) {
    const int shared = cache.values == nullptr ? cache.value_width : 0;
    return padded(cache.key_width - shared) + padded(shared);
  }

  static void turn_query(const CacheHead& cache, const float* query, float* out) {
    for_key_blocks(cache, [&](int first, int count) {
      turn(query + first, count, out);
      out += kCacheBlock;
    });
  }

  /// The matrix is its own inverse.
  static void turn_back(float* sums, int width) {
    for (int first = 0; first < width; first += kCacheBlock) turn(sums + first, kCacheBlock, sums + first);
  }

  /// These two write a page as an F16 cache has it.
  static void widen_keys(const std::byte* pool, size_t page, int width, std::byte* out) {
    const std::byte* block = pool + page * kPageTokens * row_bytes(width);
    for (int first = 0; first < width; first += kCacheBlock, block += kPageTokens * kBlockBytes) {
      prefetch<S>(block, kPageTokens * kBlockBytes);
      for (int token = 0; token < kPageTokens; token += S::kLanes) {
        const F scale = S::load_half(block + 2 * token);
        for (int i = 0; i < kQuantBytes; ++i) {
          widen(block + (2 + i) * kPageTokens + token, scale, out + 2 * ((first + i) * kPageTokens + token),
                kPageTokens);
        }
      }
    }
  }

  static void widen_values(const std::byte* pool, size_t page, int width, std::byte* out) {
    const std::byte* block = pool + page * kPageTokens * row_bytes(width);
    for (int i = 0; i < kPageTokens * width; i += kCacheBlock, block += kBlockBytes) {
      prefetch<S>(block, 1);
      const F scale = splat<S>(S::load_half(block)[0]);
      PLIMSOLL_UNROLL
      for (int at = 0; at < kQuantBytes; at += S::kLanes) widen(block + 2 + at, scale, out + 2 * (i + at), 1);
    }
  }

 private:
  using F = typename S::F;
  static constexpr int kQuantBytes = kCacheBlock * kBits / 8;
  static constexpr int kBlockBytes = 2 + kQuantBytes;
  static constexpr int kOffset = 1 << (kBits - 1);

  static size_t row_bytes(int width) { return static_cast<size_t>(width) / kCacheBlock * kBlockBytes; }

  template <class Visit>
  static void for_key_blocks(const CacheHead& cache, const Visit& visit) {
    const int own = cache.key_width - (cache.values == nullptr ? cache.value_width : 0);
    for (int first = 0, count = 0; first < cache.key_width; first += count) {
      count = min<S>(kCacheBlock, (first < own ? own : cache.key_width) - first);
      visit(first, count);
    }
  }

  static void turn(const float* values, int count, float* out) {
    constexpr float kNormaliser = 0.176776695F;  // 1 / sqrt(32)
    float block[kCacheBlock] = {};
    for (int i = 0; i < count; ++i) block[i] = values[i] * kNormaliser;
    for (int round = 1; round < kCacheBlock; round *= 2) {
      for (int i = 0; i < kCacheBlock / 2; ++i) {
        out[2 * i] = block[i] + block[i + kCacheBlock / 2];
        out[2 * i + 1] = block[i] - block[i + kCacheBlock / 2];
      }
      __builtin_memcpy(block, out, sizeof(block));
    }
  }

  /// False if the block was clipped.
  static bool round_block(const float* values, int count, std::byte* scale_out, std::byte* out, size_t stride) {
    constexpr float kLargest = 65000;  // Its F16 scale times any level is still finite as F16.
    float block[kCacheBlock];
    turn(values, count, block);
    // The largest magnitude takes the lowest level, which has no positive twin. A NaN fills the block, and so the
    // scale.
    float extreme = block[0];
    for (const float value : block) extreme = __builtin_fabsf(value) > __builtin_fabsf(extreme) ? value : extreme;
    std::byte halves[sizeof(F)];
    S::store_half(halves, splat<S>(min<S>(kLargest, max<S>(-kLargest, extreme)) / -kOffset));
    __builtin_memcpy(scale_out, halves, 2);
    const float scale = S::load_half(halves)[0];
    const float inverse = scale == 0 ? 0 : 1 / scale;
    const auto level = [&](float value) {
      return static_cast<int>(min<S>(max<S>(value * inverse + (kOffset + 0.5F), 0.0F), 2.0F * kOffset - 1));
    };
    for (int i = 0; i < kQuantBytes; ++i) {
      int byte = level(block[i]);
      if constexpr (kBits == 4) byte |= level(block[kQuantBytes + i]) << 4;
      out[i * stride] = static_cast<std::byte>(byte);
    }
    return !(__builtin_fabsf(extreme) > kLargest);
  }

  PLIMSOLL_INLINE static void widen(const std::byte* bytes, F scale, std::byte* out, size_t channel_stride) {
    const typename S::U levels = S::load_uint8(bytes);
    S::store_half(out, to_float<S>((levels & (2 * kOffset - 1)) - kOffset) * scale);
    if constexpr (kBits == 4) {
      S::store_half(out + channel_stride * 2 * kQuantBytes, to_float<S>((levels >> 4) - kOffset) * scale);
    }
  }
};

/// What attention needs of a QuantizedCache. They are pointers, so that it is compiled once for F16 and both of them.
struct CacheCodec {
  int (*key_width)(const CacheHead& cache);
  int (*padded)(int width);
  void (*turn_query)(const CacheHead& cache, const float* query, float* out);
  void (*turn_back)(float* sums, int width);
  void (*widen_keys)(const std::byte* pool, size_t page, int width, std::byte* out);
  void (*widen_values)(const std::byte* pool, size_t page, int width, std::byte* out);
};

/// One segment's pages as arrays of Element: in place where the cache has them so, and otherwise made in `staging`,
/// once for all the rows that read them.
template <class S, class Element>
class SegmentPages {
 public:
  /// With `is_read_once`, quantized pages all take one place, which stays in L1.
  SegmentPages(const CacheHead& cache, const CacheCodec* codec, std::byte* staging, bool is_read_once)
      : cache_(cache),
        codec_(codec),
        key_width_(codec == nullptr ? cache.key_width : codec->key_width(cache)),
        value_width_(codec == nullptr ? cache.value_width : codec->padded(cache.value_width)),
        staged_values_(staging),
        staged_keys_(staging + kPages * page_bytes(value_width_)),
        is_read_once_(is_read_once && cache.values != nullptr) {}

  int key_width() const { return key_width_; }
  int value_width() const { return value_width_; }
  void start_segment() { keys_ready_ = values_ready_ = 0; }

  const std::byte* keys(int position) {
    const size_t page = page_of<S>(cache_, position);
    if (codec_ == nullptr) return cache_.keys + page * page_bytes(key_width_);
    std::byte* out = staged_keys_ + place_of(position) * page_bytes(key_width_);
    if (is_first_use(keys_ready_, position)) codec_->widen_keys(cache_.keys, page, key_width_, out);
    return out;
  }

  const std::byte* values(int position) {
    const size_t page = page_of<S>(cache_, position);
    if (!stages_values()) return cache_.values + page * page_bytes(value_width_);
    std::byte* out = staged_values_ + place_of(position) * page_bytes(value_width_);
    if (!is_first_use(values_ready_, position)) return out;
    if (cache_.values != nullptr) {
      codec_->widen_values(cache_.values, page, value_width_, out);
    } else {
      transpose<S, typename Element::Row>(keys(position) + page_bytes(key_width_ - value_width_), page_bytes(1),
                                          value_width_, kPageTokens, out, size_t{1} * value_width_ * Element::kBytes);
    }
    return out;
  }

  /// Whether the values of the page at `position` directly follow those of the page before.
  bool values_continue(int position) {
    if (!stages_values()) return page_of<S>(cache_, position) == page_of<S>(cache_, position - kPageTokens) + 1;
    return !is_read_once_ && values(position) != nullptr;
  }

 private:
  static constexpr int kPages = kAttentionSegment / kPageTokens;

  static size_t page_bytes(int width) { return size_t{kPageTokens} * Element::kBytes * width; }
  bool stages_values() const { return codec_ != nullptr || cache_.values == nullptr; }
  int place_of(int position) const { return is_read_once_ ? 0 : position / kPageTokens % kPages; }
  static bool is_first_use(unsigned& ready, int position) {
    const unsigned before = ready;
    ready |= 1U << (position / kPageTokens % kPages);
    return ready != before;
  }

  const CacheHead& cache_;
  const CacheCodec* codec_;
  int key_width_;
  int value_width_;
  std::byte* staged_values_;
  std::byte* staged_keys_;
  bool is_read_once_;
  unsigned keys_ready_ = 0;
  unsigned values_ready_ = 0;
};

}  // namespace plimsoll::generic
