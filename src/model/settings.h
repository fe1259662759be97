#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/checkpoint.h"

namespace plimsoll {

/// What transformers and GGUF each call one thing. Empty where a format does not have it.
struct Name {
  std::string_view transformers;
  std::string_view gguf = {};
};

/// A model's hyperparameters from config.json or GGUF metadata. A value of the wrong type or out of range throws
/// kBadModel; an absent or null one gives nothing.
class Settings {
 public:
  /// No count is larger, so products of two fit 64 bits and sums fit an int.
  static constexpr int kLargestCount = 1 << 24;

  explicit Settings(const Checkpoint& checkpoint);

  bool is_gguf() const { return json_ == nullptr; }
  /// `model_type`, or GGUF's `general.architecture`.
  std::string model_type() const;

  /// Whether the key is there, even as null.
  bool mentions(Name name) const;
  /// From 0 to kLargestCount.
  std::optional<int> count(Name name) const;
  /// A count that is above 0 and, without a fallback, present.
  int size(Name name, std::optional<int> fallback = {}) const;
  /// Finite.
  std::optional<double> number(Name name) const;
  double positive(Name name, std::optional<double> fallback = {}) const;
  std::optional<bool> flag(Name name) const;
  std::optional<std::string> text(Name name) const;
  /// Empty if absent.
  std::vector<std::string> texts(Name name) const;
  /// An object within config.json.
  std::optional<Settings> section(std::string_view key) const;

  [[noreturn]] void reject(Name name, std::string_view problem) const;
  /// For a setting that is valid, but that we cannot run.
  [[noreturn]] void refuse(std::string_view code, std::string_view what) const;

 private:
  const Json* find(Name name) const;
  std::string gguf_key(Name name) const;

  const Checkpoint* checkpoint_;
  const Json* json_;
  std::string gguf_prefix_;
};

}  // namespace plimsoll
