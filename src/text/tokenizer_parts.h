#pragma once

#include <cstdint>
#include <vector>

#include "base/byte_source.h"
#include "formats/gguf_metadata.h"
#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/normalizer.h"
#include "text/pre_tokenizer.h"
#include "text/spelling.h"
#include "text/vocabulary.h"

namespace plimsoll {

/// What both file formats are read into: the stages of encoding, in their order, and the tables for decoding.
struct TokenizerParts {
  AddedTokens added;
  std::vector<Normalizer> normalizers;
  AddedTokens added_after_normalizing;
  std::vector<PreTokenizer> pre_tokenizers;
  Bpe bpe;
  std::vector<Token> prompt_prefix;

  Spelling spelling;
  TokenStrings pieces;
  size_t longest_piece_bytes = 0;
  std::vector<bool> special;
  std::vector<bool> is_added;
  bool prepends_space = false;

  uint64_t load_transient_bytes = 0;  ///< The most that the reader held besides these parts.

  /// Derives `pieces`, their longest, `special`, `is_added` and the two sets of added tokens, once the rest is in
  /// place.
  void finish(const AddedTokens& declared);
};

TokenizerParts read_tokenizer_json(const ByteSource& source);
TokenizerParts read_gguf_tokenizer(const GgufMetadata& metadata);

}  // namespace plimsoll
