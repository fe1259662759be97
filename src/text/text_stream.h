#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

/// Turns the bytes of generated tokens into text that is safe to show: whole UTF-8 characters, with U+FFFD for
/// invalid bytes as Python's errors="replace" has it, and nothing from a stop string on. The text does not depend on
/// how the bytes are split: it ends before the stop string that starts earliest.
class TextStream {
 public:
  /// Empty stop strings are ignored; one that is not UTF-8 is a kUsage error.
  TextStream(std::vector<std::string> stop_strings, size_t longest_piece);

  /// The text that these bytes release, valid until the next call. Allocates nothing for up to `longest_piece` bytes.
  std::string_view push(std::string_view bytes);
  /// What was still held back.
  std::string_view finish();
  /// Whether a stop string was met. Nothing more is released after that.
  bool stopped() const { return stopped_; }

 private:
  /// A Knuth-Morris-Pratt matcher, so that a byte costs the same however long the stop string is.
  struct Stop {
    explicit Stop(std::string stop_string);
    /// Whether the byte completes the string.
    bool advance(char byte);

    std::string text;
    std::vector<size_t> fallback;
    size_t matched = 0;
  };

  void drop_released();
  void append(std::string_view character);
  std::string_view release(size_t settled);

  std::vector<Stop> stops_;
  std::string undecoded_;
  std::string text_;
  size_t released_ = 0;        ///< How much of `text_` the last call returned.
  std::optional<size_t> cut_;  ///< In `text_`, where the earliest whole stop string starts.
  bool stopped_ = false;
};

}  // namespace plimsoll
