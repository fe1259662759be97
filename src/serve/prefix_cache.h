#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"

namespace plimsoll::serve {

/// The number of tokens that both start with.
int shared_length(std::span<const Token> first, std::span<const Token> second);

/// A prompt matches only what was computed in its own scope.
struct ScopedPrompt {
  std::string_view scope;
  std::span<const Token> tokens;
};

/// Knows which tokens each of the engine's sequences holds, and deals the sequences out so that as little as possible
/// is computed twice. A sequence that is given back keeps its tokens until another prompt needs its place.
class PrefixCache {
 public:
  /// A shorter gain pays for neither a snapshot nor a wait.
  static constexpr int kWorthSharing = 64;

  explicit PrefixCache(Engine& engine);

  /// How much of the prompt need not be computed. Its last token always is, for the logits.
  int reusable(const ScopedPrompt& prompt) const;
  /// Returns a sequence that holds that much. One must be free.
  int claim(const ScopedPrompt& prompt, int stable_tokens);
  void release(int sequence);

  std::span<const Token> tokens(int sequence) const { return entries_[sequence].tokens; }
  /// Another prompt will want the sequence as it is at `length`, which it has not reached yet.
  void expect_branch(int sequence, int length);
  /// The most tokens to add in one pass, so as to stop where a snapshot is due.
  size_t until_snapshot(int sequence) const;
  /// The engine has computed these. Saves a snapshot if one is due.
  void extend(int sequence, std::span<const Token> computed);

 private:
  struct Entry {
    std::string scope;
    std::vector<Token> tokens;
    std::vector<int> snapshots;  ///< Their lengths, shortest first.
    int stable = 0;              ///< Where the last prompt's next turn will resume.
    int branch = 0;              ///< Where it parted from another conversation: the end of a system prompt.
    bool is_claimed = false;
    uint64_t released_at = 0;  ///< In claims.
  };

  struct Match {
    int sequence = 0;
    int shared = 0;
    int usable = 0;  ///< Less than `shared` where the state cannot go back.
  };

  Match match(int sequence, const ScopedPrompt& prompt) const;
  Match best_match(const ScopedPrompt& prompt) const;
  bool is_continued(const Match& found) const;
  int branch_point(const ScopedPrompt& prompt) const;
  int cheapest_to_overwrite(const Match& source) const;
  void save_if_due(int sequence);

  StateStore& store_;
  int context_;
  size_t snapshots_each_;  ///< An equal share, so that a busy chat cannot push out a quiet one's.
  std::vector<Entry> entries_;
  uint64_t claims_ = 0;
};

}  // namespace plimsoll::serve
