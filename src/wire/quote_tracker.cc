#include "wire/quote_tracker.h"

namespace plimsoll::wire {
namespace {

constexpr size_t kShortestFence = 3;
constexpr size_t kCodeIndent = 4;

}  // namespace

bool QuoteTracker::is_quoted() const {
  QuoteTracker next = *this;
  next.end_run();
  if (next.line_may_close_fence_) return false;  // Models write a call straight after the fence that ends a block.
  next.add('.');
  return next.fence_size_ > 0 || next.span_size_ > 0 || next.line_is_quoted_;
}

void QuoteTracker::end_run() {
  if (run_size_ == 0) return;
  if (fence_size_ > 0) {
    const bool matches = run_byte_ == fence_byte_ && run_size_ >= fence_size_;
    if (matches && line_opens_fence_) {
      fence_size_ = 0;  // It was a code span after all.
    } else if (matches && run_starts_line_) {
      line_may_close_fence_ = true;
    }
  } else if (span_size_ > 0) {
    if (run_byte_ == '`' && run_size_ == span_size_) span_size_ = 0;
  } else if (run_size_ >= kShortestFence && (run_starts_line_ || run_byte_ == '`')) {
    fence_byte_ = run_byte_;
    fence_size_ = run_size_;
    line_opens_fence_ = true;
  } else if (run_byte_ == '`') {
    span_size_ = run_size_;
    span_has_markup_ = false;
  }
  run_size_ = 0;
}

void QuoteTracker::end_line() {
  if (line_may_close_fence_) fence_size_ = 0;
  // A lone backtick in prose must not hide the calls after it, but a span that starts a call goes on to its end.
  if (!line_has_text_ || !span_has_markup_) span_size_ = 0;
  has_text_ |= line_has_text_;
  may_indent_code_ = line_has_text_ ? may_indent_code_ && indent_ >= kCodeIndent : has_text_;
  indent_ = 0;
  line_has_text_ = line_is_quoted_ = line_opens_fence_ = line_may_close_fence_ = false;
}

void QuoteTracker::add(char byte) {
  if (byte != run_byte_) end_run();
  if (byte == '\n') return end_line();
  if (byte == ' ' || byte == '\t' || byte == '\r') {
    if (!line_has_text_) indent_ += byte == '\t' ? kCodeIndent : 1;
    return;
  }
  if (byte == '`' || byte == '~') {
    if (run_size_++ == 0) run_starts_line_ = !line_has_text_;
    run_byte_ = byte;
  } else {
    line_may_close_fence_ = false;
    span_has_markup_ |= byte == '<';
  }
  if (!line_has_text_) line_is_quoted_ = byte == '>' || (may_indent_code_ && indent_ >= kCodeIndent);
  line_has_text_ = true;
}

}  // namespace plimsoll::wire
