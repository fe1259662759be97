#pragma once

// Follows Markdown as it is written, to tell whether the next byte is quoted: in a code block, a code span or a
// block quote. A call that a model quotes is not one that it makes.

#include <cstddef>

namespace plimsoll::wire {

class QuoteTracker {
 public:
  /// Whether a byte that is no backtick, tilde or white space would be quoted, if it came next.
  bool is_quoted() const;
  void add(char byte);

 private:
  void end_run();
  void end_line();

  char fence_byte_ = 0;
  size_t fence_size_ = 0;  ///< Of the open code block; 0 outside one.
  size_t span_size_ = 0;   ///< Likewise of a code span.
  bool span_has_markup_ = false;

  char run_byte_ = 0;  ///< The backticks or tildes that have just come.
  size_t run_size_ = 0;
  bool run_starts_line_ = false;

  size_t indent_ = 0;
  bool line_has_text_ = false;
  bool line_is_quoted_ = false;
  bool line_opens_fence_ = false;
  bool line_may_close_fence_ = false;
  bool may_indent_code_ = false;  ///< After a blank line that follows text, or after more such code.
  bool has_text_ = false;
};

}  // namespace plimsoll::wire
