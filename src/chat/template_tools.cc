#include "chat/template_tools.h"

#include <nlohmann/json.hpp>

#include "plimsoll/error.h"

namespace plimsoll::chat {
namespace {

bool renders(const Json& tool, const ChatTemplate& chat, uint64_t max_bytes) {
  Json variables = object_for(3);
  variables["messages"].push_back({{"role", "user"}, {"content", "."}});
  variables["add_generation_prompt"] = true;
  variables["tools"].push_back(tool);
  try {
    chat.render_prompt(variables, max_bytes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// `description`, followed by the schema's own and by the rest of the schema as text.
std::string describe(std::string description, Json schema) {
  if (schema.is_object() && schema.contains("description") && schema["description"].is_string()) {
    description += (description.empty() ? "" : " ") + schema["description"].get<std::string>();
    schema.erase("description");
  }
  if (schema.is_object() && schema.empty()) return description;
  return description + (description.empty() ? "" : " ") + "JSON schema: " + dump_json(schema, -1);
}

/// Leaves a type and a description, which every template can show.
Json plain_property(Json schema) {
  const bool has_type = schema.is_object() && schema.contains("type") && schema["type"].is_string();
  Json plain = object_for(3);
  plain["type"] = has_type ? schema["type"] : Json("any");
  if (has_type) schema.erase("type");
  plain["description"] = describe("", std::move(schema));
  if (plain["type"] == "array") plain["items"] = {{"type", "any"}};
  if (plain["type"] == "object") plain["properties"] = Json::object();
  return plain;
}

void simplify_properties(Json& function) {
  Json rest = std::move(function["parameters"]);
  Json plain = object_for(3);
  plain["type"] = "object";
  plain["properties"] = Json::object();
  plain["required"] = Json::array();
  for (const char* key : {"type", "properties", "required"}) {
    if (!rest.contains(key) || rest[key].type() != plain[key].type()) continue;
    if (key != std::string_view("type")) plain[key] = std::move(rest[key]);
    rest.erase(key);
  }
  for (Json& property : plain["properties"]) property = plain_property(std::move(property));
  function["description"] = describe(function["description"].get<std::string>(), std::move(rest));
  function["parameters"] = std::move(plain);
}

}  // namespace

Json object_for(size_t members) {
  Json object = Json::object();
  object.get_ref<Json::object_t&>().reserve(members);
  return object;
}

Json tool_json(const Tool& tool) {
  Json parameters = object_for(2 + (tool.parameters != nullptr ? tool.parameters->size() : 0));
  if (tool.parameters != nullptr) {
    auto& members = parameters.get_ref<Json::object_t&>();
    for (const auto& member : tool.parameters->get_ref<const Json::object_t&>()) members.push_back(member);
  }
  // Templates take these two for granted.
  parameters.emplace("type", "object");
  parameters.emplace("properties", Json::object());
  Json function = object_for(3);
  function["name"] = tool.name;
  function["description"] = tool.description;
  function["parameters"] = std::move(parameters);
  Json entry = object_for(2);
  entry["type"] = "function";
  entry["function"] = std::move(function);
  return entry;
}

bool simplify_refused_tools(Json& tools, const ChatTemplate& chat, uint64_t max_bytes) {
  // A template that fails whatever the tool must not be run once for each.
  Json plain = tool_json({"tool"});
  simplify_properties(plain["function"]);
  if (!renders(plain, chat, max_bytes)) return false;
  bool has_changed = false;
  for (Json& tool : tools) {
    if (renders(tool, chat, max_bytes)) continue;
    simplify_properties(tool["function"]);
    has_changed = true;
  }
  return has_changed;
}

}  // namespace plimsoll::chat
