#include "cli/channel_printer.h"

#include <algorithm>
#include <utility>

#include "cli/console.h"

namespace plimsoll {

bool ChannelPrinter::suits(std::span<const Token> prompt, const Tokenizer& tokenizer) {
  std::string end;
  for (const Token token : prompt.last(std::min(prompt.size(), wire::kNextMessage.size())))
    end += tokenizer.piece(token);
  return end.ends_with(wire::kNextMessage) && tokenizer.find("<|channel|>");
}

ChannelPrinter::ChannelPrinter()
    : splitter_({wire::AnswerStart::Kind::kChannels}, nullptr,
                [this](wire::Splitter::Part part, std::string_view text) {
                  const bool was_thinking = std::exchange(is_thinking_, part == wire::Splitter::Part::kReasoning);
                  if (was_thinking != is_thinking_) print_generated(is_thinking_ ? "<think>\n" : "\n</think>\n\n");
                  print_generated(text);
                }) {}

}  // namespace plimsoll
