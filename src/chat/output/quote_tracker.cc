#include "chat/output/quote_tracker.h"

#include <cctype>
#include <utility>

namespace plimsoll::chat {
namespace {

constexpr size_t kShortestFence = 3;
constexpr size_t kCodeIndent = 4;

bool may_name_language(char byte) {
  return std::isalnum(static_cast<unsigned char>(byte)) != 0 || byte == '+' || byte == '-' || byte == '_';
}

}  // namespace

QuoteTracker::Quoting QuoteTracker::quoting() const {
  QuoteTracker next = *this;
  next.end_run();
  // Models write a call straight after the fence that ends a block.
  if (next.line_may_close_fence_ && inner_fences_ == 0) return Quoting::kNone;
  if (next.fence_size_ > 0 || next.span_size_ > 0)
    return next.code_has_text_ && !next.code_has_call_ ? Quoting::kOpen : Quoting::kSure;
  if (line_is_block_quote_) return follows_word_ && !code_has_call_ ? Quoting::kOpen : Quoting::kSure;
  if (line_has_text_) return line_is_code_ ? (code_has_call_ ? Quoting::kSure : Quoting::kOpen) : Quoting::kNone;
  return may_indent_code_ && indent_ >= kCodeIndent ? Quoting::kSure : Quoting::kNone;
}

void QuoteTracker::note_call() {
  end_run();
  code_has_call_ = true;
}

void QuoteTracker::open_span(size_t size) {
  span_size_ = size;
  span_has_markup_ = false;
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
    fence_follows_text_ = !run_starts_line_;
    line_opens_fence_ = true;
    code_has_text_ = code_has_call_ = false;
  } else if (run_byte_ == '`') {
    open_span(run_size_);
    code_has_text_ = code_has_call_ = false;
  }
  run_size_ = 0;
}

void QuoteTracker::end_line() {
  if (line_may_close_fence_ && inner_fences_ > 0) {
    --inner_fences_;
  } else if (line_may_close_fence_) {
    fence_size_ = 0;
  }
  // A lone backtick in prose must not hide the calls after it, but a span that starts a call goes on to its end.
  if (!line_has_text_ || !span_has_markup_) span_size_ = 0;
  code_has_call_ &= fence_size_ > 0 || span_size_ > 0;
  has_text_ |= line_has_text_;
  may_indent_code_ = line_has_text_ ? may_indent_code_ && indent_ >= kCodeIndent : has_text_;
  indent_ = 0;
  line_has_text_ = line_is_code_ = line_is_block_quote_ = line_opens_fence_ = line_may_close_fence_ = false;
}

void QuoteTracker::add(char byte) {
  if (byte != run_byte_) end_run();
  if (byte == '\n') return end_line();
  // Backticks within a sentence start a block only if no more than a language's name follows them.
  const bool is_space = byte == ' ' || byte == '\t' || byte == '\r';
  const bool is_prose = !is_space && byte != '`' && (!follows_word_ || !may_name_language(byte));
  if (line_opens_fence_ && fence_follows_text_ && fence_size_ > 0 && is_prose) open_span(std::exchange(fence_size_, 0));
  follows_word_ = !is_space && (line_has_text_ || byte != '>');
  if (is_space) {
    if (!line_has_text_) indent_ += byte == '\t' ? kCodeIndent : 1;
    return;
  }
  if (byte == '`' || byte == '~') {
    if (run_size_++ == 0) run_starts_line_ = !line_has_text_;
    run_byte_ = byte;
  } else {
    inner_fences_ += std::exchange(line_may_close_fence_, false) ? 1 : 0;
    code_has_text_ |= span_size_ > 0 || !line_opens_fence_;
    span_has_markup_ |= byte == '<';
  }
  if (std::exchange(line_has_text_, true)) return;
  line_is_block_quote_ = byte == '>';
  line_is_code_ = may_indent_code_ && indent_ >= kCodeIndent;
}

}  // namespace plimsoll::chat
