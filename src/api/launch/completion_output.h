#pragma once

// Reads the answer out of the output of llama.cpp's llama-completion.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

/// Takes the model's own words out of what llama-completion prints, which ends with a stop string or a remark on the
/// end of the text, and then a blank line.
class CompletionOutput {
 public:
  explicit CompletionOutput(std::vector<std::string> stop_strings);

  /// Returns the words that can no longer turn out to be part of an ending.
  std::string add(std::string_view printed);
  /// Returns the last words.
  std::string finish();
  /// "eos" or "stop", if such an ending was printed.
  std::optional<std::string> stop_reason() const { return stop_reason_; }

 private:
  std::vector<std::string> endings_;  ///< The remark is the last.
  std::string held_;
  std::optional<std::string> stop_reason_;
};

}  // namespace plimsoll
