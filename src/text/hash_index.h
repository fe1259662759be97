#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <random>
#include <string_view>

#include "text/page_vector.h"

namespace plimsoll {

/// Finds the positions (below 2^21) of keys that are stored elsewhere, by open addressing, at 6 bytes a key.
class HashIndex {
 public:
  /// Room for `count` keys, which must not be exceeded.
  explicit HashIndex(size_t count = 0) : slots_(count + count / 2 + 1, kEmpty) {}

  uint64_t hash(uint64_t key) const { return mix(mix(key ^ seed_)); }
  uint64_t hash(std::string_view key) const {
    uint64_t state = mix(seed_ + key.size());
    uint64_t word = 0;
    for (; key.size() > sizeof word; key.remove_prefix(sizeof word)) {
      std::memcpy(&word, key.data(), sizeof word);
      state = mix(state ^ word);
    }
    for (const char byte : key) word = word << 8 | static_cast<unsigned char>(byte);
    return mix(mix(state ^ word));
  }

  /// `holds_key(position)` says whether the key that was hashed is stored there.
  template <class HoldsKey>
  std::optional<uint32_t> find(uint64_t key_hash, HoldsKey holds_key) const {
    const uint32_t slot = slots_[locate(key_hash, holds_key)];
    if (slot == kEmpty) return std::nullopt;
    return slot & kPositionMask;
  }

  /// Replaces the position of an equal key.
  template <class HoldsKey>
  void insert(uint64_t key_hash, uint32_t position, HoldsKey holds_key) {
    slots_[locate(key_hash, holds_key)] = tag(key_hash) | position;
  }

  uint64_t resident_bytes() const { return page_bytes(slots_); }

 private:
  // A slot is ten bits of the hash, which spare most probes a look at the key, above the position.
  static constexpr uint32_t kPositionMask = (1U << 22) - 1;
  static constexpr uint32_t kEmpty = ~0U;

  static uint32_t tag(uint64_t key_hash) { return static_cast<uint32_t>(key_hash) & ~kPositionMask; }

  static uint64_t mix(uint64_t value) {
    const __uint128_t product = static_cast<__uint128_t>(value) * 0x9e3779b97f4a7c15U;
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }

  /// Random, so that no file can be built to make its keys collide.
  static uint64_t process_seed() {
    static const uint64_t seed = uint64_t{std::random_device()()} << 32 | std::random_device()();
    return seed;
  }

  template <class HoldsKey>
  size_t locate(uint64_t key_hash, HoldsKey holds_key) const {
    for (size_t at = (key_hash >> 32) * slots_.size() >> 32;; at = at + 1 == slots_.size() ? 0 : at + 1) {
      const uint32_t slot = slots_[at];
      if (slot == kEmpty || ((slot & ~kPositionMask) == tag(key_hash) && holds_key(slot & kPositionMask))) return at;
    }
  }

  PageVector<uint32_t> slots_;
  uint64_t seed_ = process_seed();
};

}  // namespace plimsoll
