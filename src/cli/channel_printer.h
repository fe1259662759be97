#pragma once

#include <span>
#include <string_view>

#include "text/tokenizer.h"
#include "wire/splitter.h"

namespace plimsoll {

/// Prints one of gpt-oss's answers without its channels' headers, and its reasoning in <think> as other models have it.
class ChannelPrinter {
 public:
  static bool suits(std::span<const Token> prompt, const Tokenizer& tokenizer);

  ChannelPrinter();
  ChannelPrinter(const ChannelPrinter&) = delete;
  ChannelPrinter& operator=(const ChannelPrinter&) = delete;

  void push(std::string_view text) { splitter_.push(text); }
  void finish() { splitter_.finish(); }

 private:
  wire::Splitter splitter_;
  bool is_thinking_ = false;
};

}  // namespace plimsoll
