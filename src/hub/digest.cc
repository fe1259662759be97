#include "hub/digest.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "base/fail.h"

namespace plimsoll {

Digest::Digest(const char* algorithm) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!context_ || EVP_DigestInit_ex(context_.get(), EVP_get_digestbyname(algorithm), nullptr) != 1) {
    fail(ErrorKind::kFailed, "no_checksum", "OpenSSL cannot compute {}; check its configuration", algorithm);
  }
}

Digest Digest::sha256() { return Digest("SHA256"); }

Digest Digest::git_blob(uint64_t size) {
  Digest digest("SHA1");
  digest.add("blob " + std::to_string(size) + '\0');
  return digest;
}

void Digest::add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

std::string Digest::finish() {
  unsigned char bytes[EVP_MAX_MD_SIZE];
  unsigned int size = 0;
  EVP_DigestFinal_ex(context_.get(), bytes, &size);
  return fmt::format("{:02x}", fmt::join(bytes, bytes + size, ""));
}

std::string short_hash(std::string_view text) {
  Digest digest = Digest::sha256();
  digest.add(text);
  return digest.finish().substr(0, 32);
}

}  // namespace plimsoll
