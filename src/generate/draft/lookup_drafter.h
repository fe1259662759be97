#pragma once

#include "generate/draft/drafter.h"

namespace plimsoll {

/// Finds the latest of the longest earlier matches of the text's ending, and guesses that the same follows again.
/// It keeps no index: a scan of the tokens takes a thousandth of the time that attention over them does.
class LookupDrafter final : public Drafter {
 public:
  std::optional<Guess> guess(std::span<const Token> text, int ahead, Sampler& sampler) override;

 private:
  void find_match(std::span<const Token> text);

  int next_ = 0;  ///< The position of the token after the match.
  int matched_ = 0;
};

}  // namespace plimsoll
