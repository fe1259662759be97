#include "wire/answer_check.h"

#include <algorithm>

#include "wire/limits.h"

namespace plimsoll::wire {
namespace {

constexpr uint64_t kMostCopiedSchemaBytes = 256 * kKiB;
constexpr uint64_t kBytesPerCheckedTool = kLongestName + 128;

}  // namespace

AnswerCheck::AnswerCheck(const Request& /*request*/) {}

std::string_view AnswerCheck::schema_of(std::string_view tool) const {
  const auto found = std::ranges::find(tools_, tool, &ToolSchema::name);
  return found != tools_.end() ? found->schema : std::string_view();
}

std::optional<std::string> AnswerCheck::answer_fault(std::string_view /*json*/) const { return std::nullopt; }

std::optional<std::string> AnswerCheck::call_fault(std::string_view /*tool*/, std::string_view /*arguments*/) const {
  return std::nullopt;
}

uint64_t AnswerCheck::held_bytes() const {
  uint64_t bytes = answer_schema_.size();
  for (const ToolSchema& tool : tools_) bytes += kBytesPerCheckedTool + tool.schema.size();
  return bytes;
}

uint64_t AnswerCheck::most_held_bytes(uint64_t body_bytes) {
  // A number can grow as it is written again: 1e15 becomes 18 bytes.
  return std::min(5 * body_bytes, kMostCopiedSchemaBytes) + kMostTools * kBytesPerCheckedTool;
}

uint64_t AnswerCheck::peak_bytes(uint64_t /*body_bytes*/, int /*context*/) { return 6 * kMiB; }

}  // namespace plimsoll::wire
