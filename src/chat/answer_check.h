#pragma once

// Checks a finished answer against the whole schema, part of which sampling may have left open.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/request.h"

namespace plimsoll::chat {

class AnswerCheck {
 public:
  AnswerCheck() = default;
  /// Copies the schemas that the request promises: the response format's, and those of tools that are strict or of
  /// which one must be called.
  explicit AnswerCheck(const Request& request);

  bool checks_answer() const { return !answer_schema_.empty(); }

  /// A sentence with the path of a value that breaks the schema. One check runs at a time in the process.
  std::optional<std::string> answer_fault(std::string_view json) const;
  std::optional<std::string> call_fault(std::string_view tool, std::string_view arguments) const;

  uint64_t held_bytes() const;
  static uint64_t most_held_bytes(uint64_t body_bytes);
  static uint64_t peak_bytes();

 private:
  struct ToolSchema {
    std::string name;
    std::string schema;
  };

  std::string_view schema_of(std::string_view tool) const;

  std::string answer_schema_;
  std::vector<ToolSchema> tools_;
};

}  // namespace plimsoll::chat
