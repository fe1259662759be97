// Writes a schema without the text that does not affect validation.

#include <nlohmann/json.hpp>

#include "grammar/references.h"
#include "validator/validator.h"

namespace plimsoll::validator {
namespace {

void append_compact(const Json& value, bool has_keywords, std::string& text) {
  if (!value.is_structured()) {
    text += dump_json(value, -1);
    return;
  }
  text += value.is_array() ? '[' : '{';
  const size_t start = text.size();
  for (auto inner = value.begin(); inner != value.end(); ++inner) {
    const std::string_view key = value.is_object() ? std::string_view(inner.key()) : "";
    if (inner->is_string() && (key == "description" || key == "title")) continue;
    if (text.size() > start) text += ',';
    if (value.is_object()) text += dump_json(key, -1) + ":";
    if (has_keywords && grammar::holds_data(key)) {
      text += dump_json(*inner, -1);
    } else {
      append_compact(*inner, !has_keywords || !grammar::holds_named_schemas(key), text);
    }
  }
  text += value.is_array() ? ']' : '}';
}

}  // namespace

std::string compact_schema(const Json& schema) {
  std::string text;
  append_compact(schema, true, text);
  text.shrink_to_fit();
  return text;
}

}  // namespace plimsoll::validator
