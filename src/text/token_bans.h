#pragma once

// Lists the tokens that a model's makers rule out, with the meanings of transformers' generation_config.json.

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/token.h"

namespace plimsoll {

struct TokenBans {
  std::vector<Token> always;
  std::vector<Token> at_start;                ///< As an answer's first token.
  std::vector<std::vector<Token>> sequences;  ///< The last token of each may not follow the others. None is empty.
  int unrepeated_length = 0;                  ///< No run of this many tokens occurs twice; 0 is off.
  std::vector<Token> ends;                    ///< Ruled out until both of the next two are reached.
  int least_answer = 0;
  int least_text = 0;  ///< With the prompt.

  /// Calls `ban` for each token that may not follow `text`, of which `answered` tokens are the answer so far.
  template <class Ban>
  void for_each(std::span<const Token> text, int answered, const Ban& ban) const {
    const auto ban_last_after_the_rest = [&](std::span<const Token> run) {
      const std::span<const Token> rest = run.first(run.size() - 1);
      if (rest.size() <= text.size() && std::ranges::equal(rest, text.last(rest.size()))) ban(run.back());
    };
    std::ranges::for_each(always, ban);
    if (answered == 0) std::ranges::for_each(at_start, ban);
    if (answered < least_answer || std::ssize(text) < least_text) std::ranges::for_each(ends, ban);
    for (const std::vector<Token>& sequence : sequences) ban_last_after_the_rest(sequence);
    for (size_t start = 0; unrepeated_length > 0 && start + unrepeated_length <= text.size(); ++start) {
      ban_last_after_the_rest(text.subspan(start, unrepeated_length));
    }
  }

  uint64_t resident_bytes() const {
    constexpr uint64_t kBytesPerList = 80;  // Its header, in a vector that may be half empty, and the heap's.
    uint64_t bytes = sizeof(Token) * (always.capacity() + at_start.capacity() + ends.capacity());
    for (const std::vector<Token>& sequence : sequences) bytes += kBytesPerList + sizeof(Token) * sequence.capacity();
    return bytes;
  }

  bool operator==(const TokenBans&) const = default;
};

}  // namespace plimsoll
