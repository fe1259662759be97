#include "chat/offered_tools.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "chat/limits.h"

namespace plimsoll::chat {
namespace {

constexpr size_t kMostLeftOutTypes = 16;

/// What every family's syntax for calls can spell without escapes.
const std::string& checked_tool_name(const Field& field) {
  const auto is_allowed = [](unsigned char c) {
    return c > ' ' && c != 0x7f && std::string_view("\"'\\<>(){}[]").find(static_cast<char>(c)) == std::string::npos;
  };
  const std::string& name = field.text();
  if (name.empty() || name.size() > kLongestName || !std::ranges::all_of(name, is_allowed))
    field.invalid(fmt::format("1 to {} bytes, without spaces, quotes, backslashes or brackets", kLongestName));
  return name;
}

/// Chat has a tool's details in a member that is named after its type. The other APIs have them beside it.
Field details_of(const Field& tool) {
  const Field nested = tool.either("function", "custom");
  return nested.is_object() ? nested : tool;
}

std::string joined_name(std::string_view space, std::string_view name) {
  return fmt::format("{}{}{}", space, space.ends_with('_') ? "" : "__", name);
}

}  // namespace

OfferedTools::OfferedTools(const Field& body, Request& request) : body_(body), request_(request) {
  if (!body["tools"].is_blank())
    body["tools"].each_item([&](const Field& tool) { add(tool, Field(nullptr), false); }, kMostTools);
}

void OfferedTools::add(const Field& tool, const Field& space, bool may_replace) {
  const std::string type = tool["type"] ? tool["type"].text() : "function";
  if (type == "namespace" && !space) {
    const size_t first = offers_.size();
    tool["tools"].each_item([&](const Field& member) { add(member, tool["name"], may_replace); }, kMostTools);
    if (first < offers_.size()) append_paragraph(offers_[first].tool.description, tool["description"].text_or_empty());
    return;
  }
  const bool is_search = type == "tool_search" && tool["execution"].text_or_empty() == "client";
  if (type != "function" && type != "custom" && !is_search) return leave_out(tool);

  const Field details = details_of(tool);
  const Field schema = details["inputSchema"] ? details["inputSchema"]
                                              : details.either("parameters", "input_schema");  // The first is MCP's.
  Offer offer{.known = {.name = is_search ? std::string(kSearchToolName) : checked_tool_name(details["name"]),
                        .space = space ? checked_tool_name(space) : ""},
              .tool = {.description = details["description"].text_or_empty(),
                       .parameters = schema.is_list() && schema.is_blank() ? nullptr : schema.object(),
                       .strict = details["strict"].flag().value_or(false)}};
  if (is_search) offer.known.kind = ToolKind::kSearch;
  if (type == "custom" && !schema) {  // To Anthropic, a custom tool is one with a schema.
    offer.known.kind = ToolKind::kFreeForm;
    describe_free_form(details["format"], offer.tool);
  }
  const auto same = std::ranges::find_if(offers_, [&](const Offer& other) {
    return other.known.name == offer.known.name && other.known.space == offer.known.space;
  });
  if (same != offers_.end()) {
    if (!may_replace) details["name"].invalid("each tool a name of its own");
    *same = std::move(offer);
    return;
  }
  if (offers_.size() == kMostTools) tool.invalid(fmt::format("at most {} tools in all", kMostTools));
  offers_.push_back(std::move(offer));
}

/// A provider runs these, or has taught its own models their parameters.
void OfferedTools::leave_out(const Field& tool) {
  const Field type = tool["type"];
  if (type.text() != "tool_search" && (tool["function"] || tool["parameters"] || tool["input_schema"]))
    type.unsupported("give a tool with parameters the type \"function\", or none");
  std::vector<std::string>& types = request_.left_out_tools;
  std::string shown = printable(type.text(), 40);
  if (types.size() < kMostLeftOutTypes && std::ranges::count(types, shown) == 0) types.push_back(std::move(shown));
}

/// A regular expression is enforced. A Lark grammar is only shown.
void OfferedTools::describe_free_form(const Field& format, Tool& tool) {
  Json text = {{"type", "string"}};
  append_paragraph(tool.description, fmt::format("Give the whole raw text as the parameter `{}`.", kFreeFormParameter));
  if (format["type"].text_or_empty() == "grammar") {
    const Field grammar = format["grammar"] ? format["grammar"] : format;
    const std::string& definition = grammar["definition"].text();
    tool.strict = grammar["syntax"].text() == "regex";
    if (tool.strict) {
      text["pattern"] = "^(?:" + definition + ")$";
    } else {
      tool.description.append(" It must follow this grammar:\n").append(definition);
    }
  }
  const std::string key(kFreeFormParameter);
  Json schema = {
      {"type", "object"}, {"properties", {}}, {"required", Json::array({key})}, {"additionalProperties", false}};
  schema["properties"][key] = std::move(text);
  tool.parameters = request_.own_schemas.emplace_back(std::make_shared<const Json>(std::move(schema))).get();
}

void OfferedTools::withdraw(std::string_view name, bool is_withdrawn) {
  for (Offer& offer : offers_) {
    if (offer.known.name == name) offer.is_withdrawn = is_withdrawn;
  }
}

/// A tool in a namespace keeps its own name unless another has it too.
void OfferedTools::name_those_in_spaces() {
  for (Offer& offer : offers_) {
    const auto has_its_name = [&](const Offer& other) { return other.known.name == offer.known.name; };
    if (offer.known.space.empty() || std::ranges::count_if(offers_, has_its_name) == 1)
      offer.known.shown_name = offer.known.name;
  }
  for (Offer& offer : offers_) {
    ClientTool& known = offer.known;
    if (!known.space.empty()) offer.tool.description.insert(0, fmt::format("From {}. ", known.space));
    if (!known.shown_name.empty()) continue;
    std::string name = joined_name(known.space, known.name);
    const auto is_taken = [&](const Offer& other) { return other.known.shown_name == name; };
    for (int number = 2; name.size() > kLongestName || std::ranges::any_of(offers_, is_taken); ++number)
      name = fmt::format("{}_{}", known.name.size() + 4 <= kLongestName ? known.name : "tool", number);
    known.shown_name = std::move(name);
  }
}

void OfferedTools::settle() {
  std::erase_if(offers_, [](const Offer& offer) { return offer.is_withdrawn; });
  name_those_in_spaces();
  for (Offer& offer : offers_) {
    offer.tool.name = offer.known.shown_name;
    request_.tools.push_back(std::move(offer.tool));
    if (offer.known.kind != ToolKind::kFunction || !offer.known.space.empty())
      request_.reply.client_tools.push_back(offer.known);
  }
  request_.reply.parallel_calls = body_["parallel_tool_calls"].flag().value_or(true);
  read_choice(body_["tool_choice"]);
}

std::string OfferedTools::shown_name(std::string_view space, std::string_view name) const {
  const ClientTool* namesake = nullptr;
  for (const Offer& offer : offers_) {
    if (offer.known.name != name) continue;
    if (offer.known.space == space) return offer.known.shown_name;
    namesake = &offer.known;
  }
  // The call of a tool that is no longer offered must not pass for one of its namesake.
  return namesake != nullptr && !space.empty() ? joined_name(space, name) : std::string(name);
}

bool OfferedTools::has(std::string_view name) const {
  return std::ranges::count(request_.tools, name, &Tool::name) > 0;
}

std::string OfferedTools::chosen_name(const Field& choice) const {
  const Field details = details_of(choice);
  return shown_name(details["namespace"].text_or_empty(), details["name"].text_or_empty());
}

void OfferedTools::read_mode(const Field& mode) {
  if (mode.text() == "auto") return;
  if (mode.text() != "none" && mode.text() != "required" && mode.text() != "any")
    mode.invalid("none, auto, required, any or a tool that the client runs");
  request_.reply.tool_choice = mode.text() == "none" ? ToolChoice::kNone : ToolChoice::kRequired;
  if (mode.text() != "none" && request_.tools.empty()) body_["tool_choice"].invalid("`tools` that the client runs");
}

void OfferedTools::read_choice(const Field& choice) {
  if (!choice) return;
  if (choice.is_text()) return read_mode(choice);
  if (choice["disable_parallel_tool_use"].flag() == true) request_.reply.parallel_calls = false;
  const std::string& type = choice["type"].text();
  if (type == "allowed_tools") {
    const Field details = choice[type] ? choice[type] : choice;
    std::vector<std::string> allowed;
    details["tools"].each_item([&](const Field& tool) { allowed.push_back(chosen_name(tool)); }, kMostTools);
    std::erase_if(request_.tools, [&](const Tool& tool) { return std::ranges::count(allowed, tool.name) == 0; });
    return read_mode(details["mode"]);
  }
  if (type != "function" && type != "custom" && type != "tool") return read_mode(choice["type"]);
  request_.reply.tool_choice = ToolChoice::kNamed;
  request_.reply.chosen_tool = chosen_name(choice);
  if (!has(request_.reply.chosen_tool))
    details_of(choice)["name"].invalid("the name of one of `tools` that the client runs");
}

}  // namespace plimsoll::chat
