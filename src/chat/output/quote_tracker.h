#pragma once

// Follows Markdown as it is written, to tell whether the next byte is quoted: in a code block, a code span or a
// block quote. A call that a model quotes is not one that it makes.

#include <cstddef>
#include <cstdint>

namespace plimsoll::chat {

class QuoteTracker {
 public:
  enum class Quoting : uint8_t {
    kNone,
    kOpen,  ///< In a quote that began with something else, and that the model may have forgotten to close.
    kSure,  ///< At the start of a quote, or in one that holds a call.
  };

  /// Of a byte that is no backtick, tilde or white space, if it came next.
  Quoting quoting() const;
  bool is_quoted() const { return quoting() != Quoting::kNone; }
  void add(char byte);
  /// Says that a quoted call starts with the next byte.
  void note_call();

 private:
  void end_run();
  void end_line();
  void open_span(size_t size);

  char fence_byte_ = 0;
  size_t fence_size_ = 0;  ///< Of the open code block; 0 outside one.
  size_t span_size_ = 0;   ///< Likewise of a code span.
  bool span_has_markup_ = false;
  size_t inner_fences_ = 0;  ///< Models nest blocks without lengthening the outer fence.
  bool fence_follows_text_ = false;
  bool code_has_text_ = false;
  bool code_has_call_ = false;

  char run_byte_ = 0;  ///< The backticks or tildes that have just come.
  size_t run_size_ = 0;
  bool run_starts_line_ = false;

  size_t indent_ = 0;
  bool line_has_text_ = false;
  bool line_is_code_ = false;
  bool line_is_block_quote_ = false;
  bool follows_word_ = false;
  bool line_opens_fence_ = false;
  bool line_may_close_fence_ = false;
  bool may_indent_code_ = false;  ///< After a blank line that follows text, or after more such code.
  bool has_text_ = false;
};

}  // namespace plimsoll::chat
