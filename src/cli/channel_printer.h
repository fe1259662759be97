#pragma once

#include <span>
#include <string_view>

#include "chat/output/splitter.h"
#include "text/tokenizer.h"

namespace plimsoll {

/// Prints an answer in channels without their headers, and its reasoning in <think> as other models have it.
class ChannelPrinter final : chat::Splitter::Sink {
 public:
  static bool suits(std::span<const Token> prompt, const Tokenizer& tokenizer);

  ChannelPrinter() = default;
  ChannelPrinter(const ChannelPrinter&) = delete;
  ChannelPrinter& operator=(const ChannelPrinter&) = delete;

  void push(std::string_view text) { splitter_.push(text); }
  void finish() { splitter_.finish(false); }

 private:
  void on_reasoning(std::string_view text) override { print(text, true); }
  void on_answer(std::string_view text) override { print(text, false); }
  void print(std::string_view text, bool is_thinking);

  chat::OutputFormat format_{.start = {chat::AnswerStart::Kind::kChannels}};
  chat::Splitter splitter_{format_, *this};
  bool is_thinking_ = false;
};

}  // namespace plimsoll
