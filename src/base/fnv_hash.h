#pragma once

// Hashes text for the keys of saved files.

#include <cstdint>
#include <string_view>

namespace plimsoll {

/// FNV-1a. Saved files hold these hashes, so it must never change. A digest from OpenSSL would page in more of that
/// library than a small plan has room for.
inline uint64_t fnv_hash(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : text) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash;
}

}  // namespace plimsoll
