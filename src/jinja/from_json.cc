#include "jinja/from_json.h"
#include "jinja/traced_text.h"

#include <limits>
#include <nlohmann/json.hpp>

namespace plimsoll::jinja {

Value from_json(const Json& json) {
  check_recursion();
  if (json.is_string()) return from_marked(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  const bool too_large = json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max();
  if (json.is_number_float() || too_large) return Value::real(json.get<double>());
  if (json.is_number()) return Value::integer(json.get<int64_t>());
  if (json.is_array()) {
    Values items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(from_json(item));
    return Value::list(std::move(items));
  }
  if (!json.is_object()) return Value::none();
  Value dict = Value::dict();
  Entries& entries = dict.as<Dict>().entries;
  entries.reserve(json.size());
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
    entries.emplace_back(Value::string(key), from_json(item));
  }
  return dict;
}

void define_members(const Json& object, Dict& variables) {
  if (!object.is_object()) {
    fail(ErrorKind::kUsage, "bad_variables",
         "a template's variables must be a JSON object; write {{\"messages\": [...]}}");
  }
  for (const auto& [key, item] : object.get_ref<const Json::object_t&>()) variables.set(key, from_json(item));
}

}  // namespace plimsoll::jinja
