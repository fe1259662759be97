#pragma once

// Drafting holds the user's choices for speculative decoding.

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "model/model_spec.h"

namespace plimsoll {

/// Speculative decoding, as the user has asked for it.
struct Drafting {
  static constexpr std::string_view kOff = "off";
  static constexpr std::string_view kLookup = "lookup";
  static constexpr std::string_view kEmbedded = "embedded";
  /// With the token before them, they fill the planner's shortest chunk.
  static constexpr int kMostTokens = 31;

  std::string source{kOff};                ///< One of the three words, or the name of a model.
  std::optional<int> tokens;               ///< Without it, each draft is as long as pays.
  std::shared_ptr<const ModelSpec> model;  ///< The draft model or the embedded layer, once it has been opened.

  bool is_on() const { return source != kOff; }
  bool needs_weights() const { return is_on() && source != kLookup; }
  bool names_model() const { return needs_weights() && source != kEmbedded; }
  int most_tokens() const { return is_on() ? tokens.value_or(kMostTokens) : 0; }
};

}  // namespace plimsoll
