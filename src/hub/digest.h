#pragma once

// Computes the checksums of downloads, with OpenSSL.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace plimsoll {

/// A streamed hash.
class Digest {
 public:
  static Digest sha256();
  /// The id that git gives a file of `size` bytes.
  static Digest git_blob(uint64_t size);

  void add(std::string_view bytes);
  /// In hexadecimal. Nothing can be added afterwards.
  std::string finish();

 private:
  explicit Digest(const char* algorithm);

  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

/// 128 bits of SHA-256, to name a file after any text.
std::string short_hash(std::string_view text);

}  // namespace plimsoll
