#include "chat/answer_form.h"

#include <algorithm>
#include <utility>

namespace plimsoll {
namespace {

constexpr std::string_view kThoughtStart = "<think>";
constexpr std::string_view kThoughtEnd = "</think>";
constexpr std::string_view kChannelStart = "<|channel|>";

std::string_view without_outer_space(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

/// Empty if the answer ended before it.
std::string_view final_channel(std::string_view answer) {
  constexpr std::string_view kBodyStart = "<|message|>";
  const size_t body = answer.find(kBodyStart, answer.find("<|channel|>final"));
  if (body == std::string_view::npos) return {};
  answer.remove_prefix(body + kBodyStart.size());
  return answer.substr(0, std::min({answer.find("<|end|>"), answer.find("<|start|>"), answer.find(kChannelStart)}));
}

}  // namespace

AnswerForm answer_form(std::string_view prompt) {
  if (prompt.ends_with("<|start|>assistant")) return AnswerForm::kChannels;
  return without_outer_space(prompt).ends_with(kThoughtStart) ? AnswerForm::kWithinThought : AnswerForm::kPlain;
}

std::string message_content(std::string answer, AnswerForm form) {
  if (form == AnswerForm::kChannels) {
    return answer.find(kChannelStart) == std::string::npos ? answer : std::string(final_channel(answer));
  }
  if (!without_outer_space(answer).starts_with(kThoughtStart)) {
    if (form == AnswerForm::kPlain) return answer;
    answer.insert(0, kThoughtStart);
  }
  if (answer.find(kThoughtEnd) == std::string::npos) answer += kThoughtEnd;
  return answer;
}

void erase_reasoning(std::string& content) {
  using Markers = std::pair<std::string_view, std::string_view>;
  for (const auto& [start, end] : {Markers{kThoughtStart, kThoughtEnd}, Markers{"<|channel>", "<channel|>"}}) {
    if (!without_outer_space(content).starts_with(start)) continue;
    const size_t first = content.find(start) + start.size();
    content.erase(first, std::min(content.find(end, first), content.size()) - first);
    content.shrink_to_fit();
  }
}

}  // namespace plimsoll
