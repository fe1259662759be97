#include "protocol/free_form_input.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/fail.h"
#include "base/strings.h"
#include "protocol/chat_names.h"

namespace plimsoll::protocol {
namespace {

constexpr uint64_t kMostStrayValues = 64;

/// The named member's text, or that of the only member. Failing that, the client gets all that the model wrote.
std::string text_in_arguments(const std::string& json) {
  try {
    uint64_t values = kMostStrayValues;
    const std::shared_ptr<const Json> document = chat::parse_object(json, values);
    const Field arguments(document.get());
    if (arguments[chat::kFreeFormParameter].is_text()) return arguments[chat::kFreeFormParameter].text();
    std::string text = json;
    arguments.each_member([&](std::string_view /*key*/, const Field& value) { text = value.text(); }, 1);
    return text;
  } catch (const Error& /*error*/) {
    return json;
  }
}

/// Of the escape that `text` starts with. The two halves of a surrogate pair count as one.
size_t escape_length(std::string_view text) {
  if (!text.starts_with("\\u")) return 2;
  const std::string start = lower_ascii(text.substr(2, 2));
  if (start < "d8" || start > "db") return 6;
  return std::string_view("\\u").starts_with(text.substr(std::min<size_t>(6, text.size()), 2)) ? 12 : 6;
}

}  // namespace

void FreeFormInput::find_start() {
  const std::string key = json_string(chat::kFreeFormParameter);
  std::string_view rest = pending_;
  for (const std::string_view expected : std::initializer_list<std::string_view>{"{", key, ":", "\""}) {
    rest = trim_start(rest);
    if (!rest.starts_with(expected)) {
      if (!expected.starts_with(rest)) stage_ = Stage::kElsewhere;
      return;
    }
    rest.remove_prefix(expected.size());
  }
  pending_.erase(0, pending_.size() - rest.size());
  stage_ = Stage::kInside;
}

std::string FreeFormInput::take_whole_characters() {
  size_t end = 0;
  while (end < pending_.size() && pending_[end] != '"') {
    const size_t length = pending_[end] == '\\' ? escape_length(std::string_view(pending_).substr(end)) : 1;
    if (end + length > pending_.size()) break;
    end += length;
  }
  if (end < pending_.size() && pending_[end] == '"') stage_ = Stage::kAfter;
  const std::string piece = json_object({{chat::kFreeFormParameter, '"' + pending_.substr(0, end) + '"'}});
  pending_.erase(0, end);
  return text_in_arguments(piece);
}

std::string FreeFormInput::push(std::string_view json) {
  if (stage_ == Stage::kAfter) return {};
  pending_ += json;
  if (stage_ == Stage::kBefore) find_start();
  return stage_ == Stage::kInside ? take_whole_characters() : std::string();
}

std::string FreeFormInput::finish() {
  return stage_ == Stage::kBefore || stage_ == Stage::kElsewhere ? text_in_arguments(pending_) : std::string();
}

}  // namespace plimsoll::protocol
