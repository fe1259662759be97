#include "text/bpe.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/utf8.h"
#include "text/spelling.h"

namespace plimsoll {
namespace {

constexpr int kIdBits = 21;
static_assert(kMostTokens == size_t{1} << kIdBits);

uint64_t pair_key(Token left, Token right) {
  return static_cast<uint64_t>(left) << kIdBits | static_cast<uint64_t>(right);
}

/// Falls as the score rises, and keeps ties, which go to the leftmost pair.
uint32_t rank_of_score(float score) {
  if (std::isnan(score)) fail_damaged_tokenizer("a token's score is NaN");
  if (std::isinf(score) && score < 0) return kNoRank;
  const auto bits = std::bit_cast<uint32_t>(score == 0 ? 0.0F : score);
  return score < 0 ? bits : 0x7fffffffU - bits;
}

// Merging leaves a token in the first of the slots that it covers, and minus their count in the second and the last.
size_t next_symbol(std::span<const Token> symbols, size_t at) {
  return at + 1 < symbols.size() && symbols[at + 1] < 0 ? at + static_cast<size_t>(-symbols[at + 1]) : at + 1;
}

size_t previous_symbol(std::span<const Token> symbols, size_t at) {
  return symbols[at - 1] < 0 ? at - static_cast<size_t>(-symbols[at - 1]) : at - 1;
}

}  // namespace

void Bpe::reserve_merges(size_t most) { merges_.reserve(std::min(most, kMostMerges)); }

void Bpe::add_merge(std::string_view left, std::string_view right) {
  check_tokenizer_limit(merges_.size() + 1, kMostMerges, "merges");
  const std::optional<Token> left_token = vocabulary_.find(left);
  const std::optional<Token> right_token = vocabulary_.find(right);
  const std::optional<Token> merged = vocabulary_.find(std::string(left).append(right));
  if (!left_token || !right_token || !merged) {
    fail_damaged_tokenizer(fmt::format(R"(the merge of "{}" and "{}" needs a token that is not in the vocabulary)",
                                       printable(left), printable(right)));
  }
  merges_.push_back(pair_key(*left_token, *right_token) << kIdBits | static_cast<uint64_t>(*merged));
}

void Bpe::add_merge(std::string_view pair) {
  const size_t space = pair.find(' ', 1);
  if (space == std::string_view::npos) {
    fail_damaged_tokenizer(fmt::format(R"(the merge "{}" is not a pair)", printable(pair)));
  }
  add_merge(pair.substr(0, space), pair.substr(space + 1));
}

void Bpe::set_scores(std::span<const float> scores) {
  if (scores.size() != vocabulary_.spellings().size()) fail_damaged_tokenizer("it has not one score for each token");
  score_ranks_.resize(scores.size());
  std::transform(scores.begin(), scores.end(), score_ranks_.begin(), rank_of_score);
}

void Bpe::finish(const BpeOptions& options) {
  options_ = options;
  merge_index_ = HashIndex(merges_.size());
  for (uint32_t rank = 0; rank < merges_.size(); ++rank) {
    const uint64_t key = merges_[rank] >> kIdBits;
    merge_index_.insert(merge_index_.hash(key), rank, [&](uint32_t other) { return merges_[other] >> kIdBits == key; });
  }
  for (size_t byte = 0; options.byte_fallback && byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] = vocabulary_.find(spell_fallback_byte(static_cast<unsigned char>(byte)));
  }
  for (char32_t code_point = 0; code_point < character_tokens_.size(); ++code_point) {
    std::string character;
    append_utf8(character, code_point);
    character_tokens_[code_point] = vocabulary_.find(character);
  }
}

uint64_t Bpe::resident_bytes() const {
  return vocabulary_.resident_bytes() + merge_index_.resident_bytes() + page_bytes(merges_, score_ranks_);
}

Bpe::Merge Bpe::find_merge(Token left, Token right, std::string& joined) const {
  if (!score_ranks_.empty()) {
    if (score_ranks_[left] == kNoRank || score_ranks_[right] == kNoRank) return {};
    joined.assign(vocabulary_.spellings()[left]).append(vocabulary_.spellings()[right]);
    const std::optional<Token> merged = vocabulary_.find(joined);
    return merged ? Merge{score_ranks_[*merged], *merged} : Merge{};
  }
  const uint64_t key = pair_key(left, right);
  const std::optional<uint32_t> rank =
      merge_index_.find(merge_index_.hash(key), [&](uint32_t other) { return merges_[other] >> kIdBits == key; });
  return rank ? Merge{*rank, static_cast<Token>(merges_[*rank] & (kMostTokens - 1))} : Merge{};
}

/// False if neither the character nor all of its bytes have tokens.
bool Bpe::append_character(std::string_view character, char32_t code_point, std::vector<Token>& tokens) const {
  const std::optional<Token> token =
      code_point < character_tokens_.size() ? character_tokens_[code_point] : vocabulary_.find(character);
  if (token) {
    tokens.push_back(*token);
    return true;
  }
  const size_t start = tokens.size();
  for (const char byte : character) {
    const std::optional<Token> byte_token = byte_tokens_[static_cast<unsigned char>(byte)];
    if (!byte_token) {
      tokens.resize(start);
      return false;
    }
    tokens.push_back(*byte_token);
  }
  return true;
}

/// Leaves the merged tokens at the front, and returns their count.
size_t Bpe::merge_all(std::span<Token> symbols, Scratch& scratch) const {
  const auto merge_at = [&](size_t left) {
    const size_t right = next_symbol(symbols, left);
    return right == symbols.size() ? Merge{} : find_merge(symbols[left], symbols[right], scratch.joined);
  };
  RankTree& ranks = scratch.ranks;
  ranks.assign(symbols.size(), [&](size_t at) { return merge_at(at).rank; });
  while (const std::optional<size_t> lowest = ranks.lowest_position()) {
    const size_t left = *lowest;
    const size_t right = next_symbol(symbols, left);
    const size_t end = next_symbol(symbols, right);
    symbols[left] = merge_at(left).merged;
    symbols[left + 1] = symbols[end - 1] = -static_cast<Token>(end - left);
    ranks.set(right, kNoRank);
    ranks.set(left, merge_at(left).rank);
    if (left > 0) {
      const size_t before = previous_symbol(symbols, left);
      ranks.set(before, merge_at(before).rank);
    }
  }
  size_t count = 0;
  for (size_t at = 0; at < symbols.size(); at = next_symbol(symbols, at)) symbols[count++] = symbols[at];
  return count;
}

void Bpe::encode(std::string_view word, const GrowthLimit& limit, Scratch& scratch, std::vector<Token>& tokens) const {
  if (const std::optional<Token> whole = options_.ignore_merges ? vocabulary_.find(word) : std::nullopt) {
    tokens.push_back(*whole);
    limit.check_tokens(tokens.size());
    return;
  }
  const size_t start = tokens.size();
  bool after_unknown = false;
  while (!word.empty()) {
    const Utf8Char next = decode_utf8(word);
    const bool known = append_character(word.substr(0, next.length), next.code_point, tokens);
    if (!known && options_.unknown && !(after_unknown && options_.fuse_unknown)) tokens.push_back(*options_.unknown);
    after_unknown = !known;
    limit.check_tokens(tokens.size());
    word.remove_prefix(next.length);
  }
  if (tokens.size() - start > 1) tokens.resize(start + merge_all(std::span(tokens).subspan(start), scratch));
}

}  // namespace plimsoll
