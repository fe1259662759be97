#include "wire/call_parser.h"

#include <algorithm>

#include "plimsoll/error.h"
#include "wire/cursor.h"
#include "wire/json_text.h"
#include "wire/limits.h"

namespace plimsoll::wire {
namespace {

using grammar::Notation;
using grammar::Types;

constexpr int kMostFalseStarts = 16;  // Each may read to the end of the text.

uint64_t hash_of(std::string_view tool, std::string_view parameter) {
  const std::hash<std::string_view> hash;
  return hash(tool) * 0x9e3779b97f4a7c15 + hash(parameter);
}

bool has_bare_strings(const Notation& arguments) {
  return !arguments.of_members().string_close.empty() && arguments.of_members().string_open.empty();
}

class CallReader {
 public:
  CallReader(std::string_view text, const CallSyntax& syntax, const ToolTypes& tools)
      : cursor_(text), syntax_(syntax), tools_(tools) {}

  /// Reads from an opener on, and returns what follows the last whole call. That is all the text if there is none.
  std::string_view read(std::vector<ToolCall>& calls) {
    std::string_view rest = cursor_.rest();
    if (!syntax_.is_unmarked()) cursor_.take(syntax_.opener);
    cursor_.take(syntax_.lead);
    do {
      ToolCall call;
      if (calls.size() == kMostCalls || !(syntax_.is_json() ? read_json_call(call) : read_named_call(call))) break;
      if (call.name.empty() || call.name.size() > kLongestName) break;
      if (syntax_.is_unmarked() && !tools_.has_tool(call.name)) break;
      calls.push_back(std::move(call));
      const bool is_closed = !syntax_.closer.empty() && cursor_.take(syntax_.closer);
      rest = cursor_.rest();
      if (is_closed) break;
    } while (!syntax_.has_one_call() && cursor_.take(syntax_.separator));
    return rest;
  }

 private:
  bool read_json_call(ToolCall& call) {
    if (!cursor_.take("{")) return false;
    do {
      const std::optional<std::string> key = cursor_.take_key(":");
      if (!key) return false;
      std::string ignored;
      if (*key == "name") {
        call.name = cursor_.take_string().value_or("");
      } else if (*key == "arguments" || *key == "parameters") {
        if (!read_json_arguments(call)) return false;
      } else if (cursor_.take_value(ignored) == 0) {
        return false;
      }
    } while (cursor_.take(","));
    if (call.arguments.empty() && !syntax_.is_unmarked()) call.arguments = "{}";
    if (call.arguments.empty() || !cursor_.take("}")) return false;
    cursor_.take(syntax_.after_arguments.substr(1));  // Models often end their turn without it.
    return true;
  }

  bool read_json_arguments(ToolCall& call) {
    call.arguments.clear();
    if (without_leading_space(cursor_.rest()).starts_with('{')) return cursor_.take_value(call.arguments) != 0;
    const std::string nested = cursor_.take_string().value_or("");  // JSON inside a string, as in OpenAI's API.
    Cursor inner(nested);
    return inner.take_value(call.arguments) == grammar::kObjectType && inner.at_end();
  }

  bool read_named_call(ToolCall& call) {
    if (!cursor_.take(syntax_.before_name)) return false;
    call.name = cursor_.take_name();
    if (!syntax_.before_id.empty() && cursor_.take(syntax_.before_id)) cursor_.take_name();
    if (!cursor_.take(syntax_.after_name)) return false;
    const Notation& notation = *syntax_.arguments;
    const bool has_arguments = notation.open == "{"   ? read_json_arguments(call)
                               : notation.open == "(" ? read_python_arguments(call)
                                                      : read_tagged_arguments(call);
    if (!has_arguments) return false;
    // Tags have no end of their own, so without one the arguments may have been cut short.
    const std::string_view end = syntax_.after_arguments;
    if (cursor_.take(end)) return true;
    return notation.close.empty() ? cursor_.take(end.substr(0, end.find('\n'))) : cursor_.at_end();
  }

  bool read_python_arguments(ToolCall& call) {
    if (!cursor_.take("(")) return false;
    std::string members;
    while (!cursor_.take(")")) {
      const std::optional<std::string> key = cursor_.take_key("=");
      if (!key) return false;
      append_item(members, json_string(*key) + ":");
      if (cursor_.take_value(members) == 0) return false;
      cursor_.take(",");
    }
    call.arguments = "{" + members + "}";
    return true;
  }

  bool read_tagged_arguments(ToolCall& call) {
    const Notation& notation = *syntax_.arguments;
    const size_t key_end_size = notation.after_key.find('>') + 1;
    std::string members;
    while (cursor_.take(notation.before_key)) {
      const std::optional<std::string_view> key = cursor_.take_until(notation.after_key.substr(0, key_end_size));
      if (!key || !cursor_.take(notation.after_key.substr(key_end_size))) return false;
      append_item(members, json_string(*key) + ":");
      if (!read_tagged_value(tools_.types_of(call.name, *key), members)) return false;
    }
    call.arguments = "{" + members + "}";
    return true;
  }

  bool read_tagged_value(Types types, std::string& json) {
    const Notation& notation = *syntax_.arguments;
    const std::string_view end = notation.of_members().string_close;
    const bool may_be_text = (types & grammar::kStringType) != 0;
    if (types != grammar::kStringType && false_starts_ < kMostFalseStarts) {
      // Read as a value first, since a string within it may hold the closing tag.
      Cursor attempt = cursor_;
      std::string value;
      const bool is_quoted = without_leading_space(attempt.rest()).substr(0, 1).find_first_of("\"'") == 0;
      const Types type = is_quoted ? 0 : attempt.take_value(value);
      if (type != 0 && ((type & types) != 0 || !may_be_text) && attempt.take(end)) {
        cursor_ = attempt;
        json += value;
        return true;
      }
      false_starts_ += value.size() > 1 ? 1 : 0;
    }
    std::optional<std::string_view> text = cursor_.take_until(end);
    if (!text) return false;
    if (notation.after_key.ends_with('\n')) {
      if (text->starts_with('\n')) text->remove_prefix(1);
      if (text->ends_with('\n')) text->remove_suffix(1);
    }
    json += json_string(*text);
    return true;
  }

  Cursor cursor_;
  const CallSyntax& syntax_;
  const ToolTypes& tools_;
  int false_starts_ = 0;
};

}  // namespace

ToolTypes::ToolTypes(std::span<const Tool> tools, const CallSyntax& syntax) {
  uint64_t work = 0;
  for (const Tool& tool : tools) entries_.emplace_back(hash_of(tool.name, ""), 0);
  for (const Tool& tool : tools) {
    if (tool.parameters == nullptr || !has_bare_strings(*syntax.arguments)) continue;
    try {
      grammar::SchemaReader reader(*tool.parameters, false, work);
      add_parameters(reader, reader.root(), tool.name, 0);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): such a tool's values are taken for what they look like.
    }
  }
  std::sort(entries_.begin(), entries_.end());
  entries_.shrink_to_fit();
}

void ToolTypes::add_parameters(grammar::SchemaReader& reader, const grammar::Conjunction& arguments,
                               std::string_view tool, int depth) {
  if (!arguments.choices.empty() && depth < 2) {
    for (const grammar::Conjunction& each : reader.alternatives(arguments))
      add_parameters(reader, each, tool, depth + 1);
    return;
  }
  const grammar::Shape shape = reader.shape(arguments);
  const auto add = [&](std::string_view name, const grammar::Conjunction& value) {
    if (entries_.size() < kMostTypedParameters)
      entries_.emplace_back(hash_of(tool, name), reader.possible_types(value));
  };
  for (const grammar::Property& property : shape.properties) add(property.name, property.value);
  if (shape.properties.empty()) add("", shape.other_values);
}

bool ToolTypes::has_tool(std::string_view tool) const {
  return std::ranges::binary_search(entries_, hash_of(tool, ""), {}, &Entry::first);
}

Types ToolTypes::types_of(std::string_view tool, std::string_view parameter) const {
  for (const uint64_t hash : {hash_of(tool, parameter), hash_of(tool, "")}) {
    Types types = 0;
    auto entry = std::ranges::lower_bound(entries_, hash, {}, &Entry::first);
    for (; entry != entries_.end() && entry->first == hash; ++entry) types |= entry->second;
    if (types != 0) return types;
  }
  return grammar::kAllTypes;
}

ParsedCalls parse_calls(std::string_view text, const CallSyntax& syntax, const ToolTypes& tools) {
  ParsedCalls parsed;
  for (int false_starts = 0; !text.empty() && false_starts < kMostFalseStarts;) {
    std::string_view call = without_leading_space(text);
    if (call.starts_with(kPythonTag)) call.remove_prefix(kPythonTag.size());
    const size_t known = parsed.calls.size();
    const std::string_view rest = CallReader(call, syntax, tools).read(parsed.calls);
    const bool found = parsed.calls.size() > known;
    false_starts += found ? 0 : 1;
    if (found) text = rest;
    const std::string_view between =
        text.substr(0, text.find(syntax.opener, found ? 0 : text.size() - call.size() + 1));
    if (!found || !without_leading_space(between).empty()) parsed.text += between;
    text.remove_prefix(between.size());
  }
  parsed.text += text;
  return parsed;
}

}  // namespace plimsoll::wire
