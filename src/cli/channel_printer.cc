#include "cli/channel_printer.h"

#include <algorithm>
#include <utility>

#include "cli/console.h"

namespace plimsoll {

bool ChannelPrinter::suits(std::span<const Token> prompt, const Tokenizer& tokenizer) {
  std::string end;
  for (const Token token : prompt.last(std::min(prompt.size(), chat::kNextMessage.size())))
    end += tokenizer.piece(token);
  return end.ends_with(chat::kNextMessage) && tokenizer.find("<|channel|>");
}

void ChannelPrinter::print(std::string_view text, bool is_thinking) {
  if (std::exchange(is_thinking_, is_thinking) != is_thinking)
    print_generated(is_thinking ? "<think>\n" : "\n</think>\n\n");
  print_generated(text);
}

}  // namespace plimsoll
