#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/text_stream.h"
#include "text/tokenizer.h"

namespace plimsoll {

/// Turns the tokens of one answer into its text: whole UTF-8 characters, and nothing from a stop string on.
class Answer {
 public:
  /// Without a tokenizer there is no text.
  Answer(const Tokenizer* tokenizer, Token last_of_prompt, const std::vector<std::string>& stop_strings)
      : tokenizer_(tokenizer),
        stream_(stop_strings, tokenizer == nullptr ? 0 : tokenizer->longest_piece_bytes()),
        strips_space_(tokenizer != nullptr && tokenizer->strips_leading_space() &&
                      tokenizer->is_special(last_of_prompt)) {}

  /// The text that the token releases, valid until the next call.
  std::string_view add(Token token) {
    if (tokenizer_ == nullptr) return {};
    std::string_view piece = tokenizer_->piece(token);
    if (std::exchange(strips_space_, false) && piece.starts_with(' ')) piece.remove_prefix(1);
    return stream_.push(piece);
  }
  /// What was still held back.
  std::string_view finish() { return stream_.finish(); }
  bool met_stop_string() const { return stream_.stopped(); }

 private:
  const Tokenizer* tokenizer_;
  TextStream stream_;
  bool strips_space_;  ///< SentencePiece starts a text with a space that is not part of it.
};

}  // namespace plimsoll
