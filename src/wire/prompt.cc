#include "wire/prompt.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "chat/answer_form.h"
#include "grammar/schema_reader.h"
#include "wire/cursor.h"
#include "wire/field.h"
#include "wire/limits.h"
#include "wire/normalize.h"
#include "wire/reading.h"

namespace plimsoll::wire {
namespace {

/// An ordered object copies its members when it grows, so it gets its room first.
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

/// What the model must be told, because its template will not.
std::string instructions_for(const Request& request, const TemplateTraits& traits) {
  std::string text;
  if (!request.tools.empty() && !traits.lists_tools) {
    text = "You can call these tools:\n";
    for (const Tool& tool : request.tools) text.append(dump_json(tool_json(tool)["function"], -1)).append("\n");
    const ToolCall example{"a1b2c3d4e", "TOOL_NAME",
                           grammar::write_value(Json{{"PARAMETER", "VALUE"}}, *traits.syntax->arguments)};
    text += "\nA call has this form:\n" + write_calls(*traits.syntax, {&example, 1});
  }
  if (request.schema != nullptr)
    append_paragraph(text, "Answer with JSON that has this schema:\n" + dump_json(*request.schema, -1));
  return text;
}

/// Mistral's templates insist on nine letters and digits.
std::string short_id(std::string_view id) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a.
  for (const char byte : id) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return fmt::format("{:09x}", hash >> 28);
}

class History {
 public:
  History(const TemplateTraits& traits, int context) : traits_(traits), values_left_(most_json_values(context)) {}

  Json to_json(Message message) {
    constexpr const char* kRoles[] = {"system", "user", "assistant", "tool"};
    Json json = object_for(message.role == Role::kUser ? 2 : 5);
    json["role"] = kRoles[static_cast<size_t>(message.role)];
    if (message.role == Role::kAssistant) names_.clear();
    for (const ToolCall& call : message.calls) names_.emplace_back(call.id, call.name);
    if (!message.calls.empty() && !traits_.writes_calls) write_into_content(message);
    // gpt-oss's template takes the content beside a call for its reasoning, and refuses to have both.
    if (traits_.has_channels() && !message.calls.empty() && !message.content.empty()) message.reasoning.clear();
    const bool is_null = traits_.wants_null_content && !message.calls.empty();
    json["content"] = is_null ? Json() : Json(std::move(message.content));
    if (!message.reasoning.empty()) {
      json["reasoning_content"] = message.reasoning;
      json["thinking"] = std::move(message.reasoning);
    }
    for (const ToolCall& call : message.calls) json["tool_calls"].push_back(call_json(call));
    if (message.role == Role::kTool) {
      json["tool_call_id"] = id_for(message.call_id);
      const auto call = std::ranges::find(names_, message.call_id, &IdAndName::first);
      json["name"] = call != names_.end() ? call->second.substr(0, kLongestName) : "";
    }
    return json;
  }

 private:
  using IdAndName = std::pair<std::string, std::string>;

  std::string id_for(const std::string& id) const { return traits_.syntax->has_short_ids() ? short_id(id) : id; }

  /// Templates want an object. Text that is not one is still shown, or a chat with one bad call could never go on.
  Json arguments_of(const ToolCall& call) {
    if (without_leading_space(call.arguments).empty()) return Json::object();
    try {
      return std::move(*parse_object(call.arguments, values_left_));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUsage) throw;
      return Json{{"arguments", call.arguments}};
    }
  }

  Json call_json(const ToolCall& call) {
    Json function = object_for(2);
    function["name"] = call.name;
    function["arguments"] = traits_.wants_arguments_as_text ? Json(call.arguments) : arguments_of(call);
    Json json = object_for(3);
    json["id"] = id_for(call.id);
    json["type"] = "function";
    json["function"] = std::move(function);
    return json;
  }

  void write_into_content(Message& message) {
    for (ToolCall& call : message.calls)
      call.arguments = grammar::write_value(arguments_of(call), *traits_.syntax->arguments);
    message.content.append(message.content.empty() ? "" : "\n").append(write_calls(*traits_.syntax, message.calls));
    message.calls.clear();
  }

  const TemplateTraits& traits_;
  uint64_t values_left_;
  std::vector<IdAndName> names_;  ///< Of the latest calls.
};

Json variables_for(Request& request, const TemplateTraits& traits, int context) {
  Json variables = object_for(8 + (request.template_variables != nullptr ? request.template_variables->size() : 0));
  if (request.enable_thinking) {
    variables["enable_thinking"] = variables["thinking"] = *request.enable_thinking;
    if (!*request.enable_thinking && traits.has_channels()) variables["reasoning_effort"] = "low";
  }
  if (!request.reasoning_effort.empty()) variables["reasoning_effort"] = request.reasoning_effort;
  if (request.template_variables != nullptr) {
    for (const auto& [name, value] : request.template_variables->get_ref<const Json::object_t&>())
      variables[name] = value;
  }
  if (traits.lists_tools) {
    for (const Tool& tool : request.tools) variables["tools"].push_back(tool_json(tool));
  }
  variables["add_generation_prompt"] = true;
  variables["messages"] = Json::array();
  History history(traits, context);
  for (Message& message : normalize(std::move(request.messages), traits, instructions_for(request, traits))) {
    variables["messages"].push_back(history.to_json(std::move(message)));
  }
  return variables;
}

void check_size(const Request& request, int context) {
  uint64_t bytes = 0;
  uint64_t count = request.messages.size();
  for (const Message& message : request.messages) {
    bytes += message.content.size();
    count += message.calls.size();
    for (const ToolCall& call : message.calls) bytes += call.arguments.size();
    if (message.calls.size() > 4 * kMostCalls)
      fail(ErrorKind::kUsage, "invalid_value", "a message has more than {} tool calls; split it", 4 * kMostCalls);
  }
  for (const Tool& tool : request.tools) bytes += tool.description.size();
  check_prompt_bytes(bytes, context);
  if (count > most_messages(context)) {
    fail(ErrorKind::kDoesNotFit, "context_length_exceeded",
         "prompt is too long: {} messages and calls > {} maximum for the context of {} tokens; shorten it, or serve "
         "with a larger --ctx",
         count, most_messages(context), context);
  }
}

AnswerStart start_of_answer(std::string_view prompt, const TemplateTraits& traits) {
  if (answer_form(prompt) == AnswerForm::kChannels) return {AnswerStart::Kind::kChannels};
  prompt = without_trailing_space(prompt);
  for (const ThoughtMarkers& markers : kThoughtMarkers) {
    if (prompt.ends_with(markers.open)) return {AnswerStart::Kind::kThinking, &markers};
    if (prompt.ends_with(markers.close)) return {AnswerStart::Kind::kMayThink};
  }
  return {AnswerStart::Kind::kMayThink, traits.thought};
}

/// The prompt without its request for an answer; and less, if the template will change earlier turns once a new one
/// comes.
size_t stable_bytes(std::string_view prompt, Json& variables, const ChatTemplate& chat, uint64_t memory) {
  size_t stable = prompt.size();
  const auto compare = [&] {
    const std::string other = chat.render(variables, memory);
    stable = std::min<size_t>(stable, std::ranges::mismatch(prompt, other).in1 - prompt.begin());
  };
  try {
    variables["add_generation_prompt"] = false;
    compare();
    Json& messages = variables["messages"];
    if (messages.back()["role"] != "user") return stable;  // After a tool's result, the next turn is likely another.
    for (const char* role : {"assistant", "user"}) messages.push_back({{"role", role}, {"content", "."}});
    compare();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next turn will report it, if it comes.
  }
  return stable;
}

}  // namespace

void check_prompt_bytes(uint64_t bytes, int context) {
  if (bytes <= most_prompt_bytes(context)) return;
  fail(ErrorKind::kDoesNotFit, "context_length_exceeded",
       "prompt is too long: {} bytes > {} maximum for the context of {} tokens; shorten it, or serve with a larger "
       "--ctx",
       bytes, most_prompt_bytes(context), context);
}

Prompt render_prompt(Request& request, const ChatTemplate& chat, const TemplateTraits& traits, int context) {
  check_size(request, context);
  std::string begun;
  if (request.continues_answer) {
    begun = std::move(request.messages.back().content);
    request.messages.pop_back();
  }
  Json variables = variables_for(request, traits, context);
  Prompt prompt;
  try {
    prompt.text = chat.render(variables, most_template_bytes(context));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kDoesNotFit) {
      fail(ErrorKind::kDoesNotFit, "context_length_exceeded",
           "prompt is too long for the context of {} tokens; shorten it, or serve with a larger --ctx", context);
    }
    fail(ErrorKind::kUsage, "template_refused", "{}; change the messages, or serve with another --chat-template",
         cause_of(error));
  }
  check_prompt_bytes(prompt.text.size() + begun.size(), context);
  prompt.stable_bytes = stable_bytes(prompt.text, variables, chat, most_template_bytes(context));
  prompt.start = start_of_answer(prompt.text, traits);
  if (begun.empty()) return prompt;
  if (prompt.start.kind == AnswerStart::Kind::kThinking) prompt.text.append(prompt.start.thought->close).append("\n\n");
  if (prompt.start.kind == AnswerStart::Kind::kChannels) prompt.text += kFinalHeader;
  prompt.text += begun;
  prompt.start = {};
  return prompt;
}

}  // namespace plimsoll::wire
