#pragma once

// Tells from its first bytes whether a file is a model, a config, or what a failed download left.

#include <string_view>

#include "base/byte_source.h"

namespace plimsoll {

constexpr std::string_view kGgufMagic = "GGUF";

bool has_gguf_magic(const ByteSource& source);

/// Text that opens a JSON object, and is not a server's error message.
bool looks_like_config(const ByteSource& source);

enum class ExpectedContent { kWeights, kJson };

/// Throws kBadModel, with the remedy, for what a failed download leaves in a file's place: nothing, zeros, a Git LFS
/// pointer, a web page, or a server's error message. Reads at most 4 KiB. Returning does not mean the file is sound.
void reject_failed_download(const ByteSource& source, ExpectedContent expected);

}  // namespace plimsoll
