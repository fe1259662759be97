#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/schema_reader.h"
#include "wire/call_syntax.h"

namespace plimsoll::wire {

/// What the parser needs to know of a request's tools: their names, and the types of their parameters, since a syntax
/// with tags writes the text "123" and the number 123 alike. Only hashes of the names are kept, so it is small.
class ToolTypes {
 public:
  ToolTypes() = default;
  ToolTypes(std::span<const Tool> tools, const CallSyntax& syntax);

  bool has_tool(std::string_view tool) const;
  grammar::Types types_of(std::string_view tool, std::string_view parameter) const;
  uint64_t held_bytes() const { return entries_.capacity() * sizeof(Entry); }

 private:
  using Entry = std::pair<uint64_t, grammar::Types>;

  void add_parameters(grammar::SchemaReader& reader, const grammar::Conjunction& arguments, std::string_view tool,
                      int depth);

  std::vector<Entry> entries_;
};

struct ParsedCalls {
  std::vector<ToolCall> calls;  ///< Without ids. The arguments of each are a valid JSON object.
  std::string text;             ///< All else, with any call that is malformed or cut short.
};

ParsedCalls parse_calls(std::string_view text, const CallSyntax& syntax, const ToolTypes& tools);

}  // namespace plimsoll::wire
