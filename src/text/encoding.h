#pragma once

// Runs a text through a tokenizer's stages: added tokens, normalizers, pre-tokenizers and BPE.

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "base/prompt_text.h"
#include "text/tokenizer_parts.h"

namespace plimsoll {

/// An added token for which `is_control` holds can come only from the `trusted` spans. Without the function, any can.
std::vector<Token> encode_text(const TokenizerParts& parts, std::string_view text, std::span<const TextSpan> trusted,
                               const std::function<bool(Token)>& is_control);

}  // namespace plimsoll
