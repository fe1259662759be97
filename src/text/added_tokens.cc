#include "text/added_tokens.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "text/limits.h"
#include "text/unicode.h"

namespace plimsoll {

void AddedTokens::reserve(size_t most) { tokens_.reserve(std::min(most, kMostAddedTokens)); }

void AddedTokens::add(AddedToken token) {
  constexpr uint64_t kHeapBlockOverhead = 32;
  if (token.text.empty()) return;
  text_bytes_ += token.text.size();
  check_tokenizer_limit(tokens_.size() + 1, kMostAddedTokens, "added tokens");
  check_tokenizer_limit(token.text.size(), kLongestAddedTokenBytes, "bytes in an added token");
  check_tokenizer_limit(text_bytes_, kMostAddedTokenBytes, "bytes of added tokens");
  if (token.text.capacity() > std::string().capacity()) heap_bytes_ += token.text.capacity() + kHeapBlockOverhead;
  first_bytes_.set(static_cast<unsigned char>(token.text[0]));
  tokens_.push_back(std::move(token));
}

void AddedTokens::finish() {
  // Of equal texts, the search lands on the last, which this makes the lowest id.
  std::sort(tokens_.begin(), tokens_.end(),
            [](const AddedToken& a, const AddedToken& b) { return std::tie(a.text, b.id) < std::tie(b.text, a.id); });
}

const AddedToken* AddedTokens::longest_prefix(std::string_view text) const {
  if (text.empty() || !first_bytes_[static_cast<unsigned char>(text[0])]) return nullptr;
  // The last token that sorts no later than the text is either the answer, or starts with it.
  for (auto end = tokens_.end(); !text.empty();) {
    end = std::upper_bound(tokens_.begin(), end, text,
                           [](std::string_view key, const AddedToken& token) { return key < token.text; });
    if (end == tokens_.begin()) break;
    const AddedToken& nearest = *std::prev(end);
    if (text.starts_with(nearest.text)) return &nearest;
    const auto differs = std::mismatch(text.begin(), text.end(), nearest.text.begin(), nearest.text.end()).first;
    text = text.substr(0, static_cast<size_t>(differs - text.begin()));
  }
  return nullptr;
}

std::optional<Token> AddedTokens::find(std::string_view text) const {
  const AddedToken* token = longest_prefix(text);
  if (token == nullptr || token->text.size() != text.size()) return std::nullopt;
  return token->id;
}

void AddedTokens::split(std::string_view text, const std::function<bool(Token, std::string_view)>& admits,
                        const std::function<void(std::string_view)>& on_text,
                        const std::function<void(Token)>& on_token) const {
  size_t consumed = 0;
  for (size_t at = 0; !tokens_.empty() && at < text.size();) {
    const size_t begin = at;
    const AddedToken* token = longest_prefix(text.substr(begin));
    const bool is_token = token != nullptr && admits(token->id, text.substr(begin, token->text.size()));
    at += is_token ? token->text.size() : 1;
    if (!is_token) continue;
    if (token->single_word &&
        (ends_with_word_character(text.substr(0, begin)) || starts_with_word_character(text.substr(at)))) {
      continue;
    }
    // As in `tokenizers`, the search goes on inside white space that a token has swallowed.
    std::string_view before = text.substr(consumed, std::max(begin, consumed) - consumed);
    if (token->strip_left) before = trim_right(before);
    if (!before.empty()) on_text(before);
    on_token(token->id);
    consumed = token->strip_right ? text.size() - trim_left(text.substr(std::max(at, consumed))).size() : at;
  }
  if (consumed < text.size()) on_text(text.substr(consumed));
}

}  // namespace plimsoll
