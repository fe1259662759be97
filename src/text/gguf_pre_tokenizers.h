#pragma once

// Maps the pre-tokenizer names of GGUF files to their patterns.

#include <array>
#include <string_view>

namespace plimsoll {

/// A GGUF file only names its byte-level pre-tokenizer. This is what the name stands for: the settings in the
/// tokenizer.json of the models that have it.
struct GgufPreTokenizer {
  std::string_view names;                    ///< Values of tokenizer.ggml.pre, with spaces between.
  std::array<std::string_view, 3> patterns;  ///< Applied in turn; each match is a piece.
  bool nfc = false;
  bool ignore_merges = false;
  bool add_bos = false;  ///< Where the file does not say.
};

/// Throws kBadModel for an unknown name.
const GgufPreTokenizer& find_gguf_pre_tokenizer(std::string_view name);

}  // namespace plimsoll
