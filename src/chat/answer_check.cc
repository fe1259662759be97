#include "chat/answer_check.h"

#include <algorithm>
#include <mutex>

#include "chat/limits.h"
#include "validator/validator.h"

namespace plimsoll::chat {
namespace {

constexpr uint64_t kBytesPerCheckedTool = kLongestName + 128;

std::optional<std::string> fault_in(std::string_view subject, std::string_view schema, std::string_view text) {
  if (schema.empty()) return std::nullopt;
  static std::mutex one_at_a_time;  // So that a plan counts the memory of one check.
  const std::scoped_lock lock(one_at_a_time);
  const std::optional<std::string> fault = validator::find_fault(schema, text);
  return fault ? std::optional(std::string(subject) + " " + *fault) : std::nullopt;
}

}  // namespace

AnswerCheck::AnswerCheck(const Request& request) {
  size_t room = validator::kLongestText;
  const auto copy_of = [&](const Json* schema) {
    std::string text = schema != nullptr ? validator::compact_schema(*schema) : "";
    if (text.size() > room) return std::string();
    room -= text.size();
    return text;
  };
  if (request.wants_json) answer_schema_ = copy_of(request.schema);
  const ReplyOptions& reply = request.reply;
  for (const Tool& tool : request.tools) {
    const bool may_be_required = reply.tool_choice == ToolChoice::kRequired ||
                                 (reply.tool_choice == ToolChoice::kNamed && tool.name == reply.chosen_tool);
    if (tool.strict || may_be_required) tools_.push_back({tool.name, copy_of(tool.parameters)});
  }
  tools_.shrink_to_fit();
}

std::string_view AnswerCheck::schema_of(std::string_view tool) const {
  const auto found = std::ranges::find(tools_, tool, &ToolSchema::name);
  return found != tools_.end() ? found->schema : std::string_view();
}

std::optional<std::string> AnswerCheck::answer_fault(std::string_view json) const {
  return fault_in("the answer", answer_schema_, json);
}

std::optional<std::string> AnswerCheck::call_fault(std::string_view tool, std::string_view arguments) const {
  return fault_in("the call of " + std::string(tool), schema_of(tool), arguments);
}

uint64_t AnswerCheck::held_bytes() const {
  uint64_t bytes = answer_schema_.size();
  for (const ToolSchema& tool : tools_) bytes += kBytesPerCheckedTool + tool.schema.size();
  return bytes;
}

uint64_t AnswerCheck::most_held_bytes(uint64_t body_bytes) {
  // A number can grow as it is written again: 1e15 becomes 18 bytes.
  return std::min<uint64_t>(5 * body_bytes, validator::kLongestText) + kMostTools * kBytesPerCheckedTool;
}

uint64_t AnswerCheck::peak_bytes() { return validator::kPeakBytes; }

}  // namespace plimsoll::chat
