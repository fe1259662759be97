#include "wire/reading.h"

#include <algorithm>
#include <charconv>
#include <climits>

#include "wire/limits.h"

namespace plimsoll::wire {
namespace {

void read_number(const Field& field, double least, double most, float& setting) {
  setting = static_cast<float>(field.number(least, most).value_or(setting));
}

void read_biases(const Field& field, Request& request) {
  field.each_member(
      [&](std::string_view key, const Field& bias) {
        Token token = -1;
        const char* end = key.data() + key.size();
        if (std::from_chars(key.data(), end, token).ptr != end || token < 0) field.invalid("token ids as keys");
        request.reply.biases.emplace_back(token, bias.number(-100, 100).value_or(0));
      },
      kMostBiases);
}

/// Every family's syntax for calls can spell such a name.
bool is_tool_name(std::string_view name) {
  const auto is_allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '-' ||
           c == '.';
  };
  return !name.empty() && name.size() <= kLongestName && std::ranges::all_of(name, is_allowed);
}

}  // namespace

void refuse_unless_blank(const Field& body, std::initializer_list<std::string_view> keys, std::string_view remedy) {
  for (const std::string_view key : keys) {
    if (!body[key].is_blank()) body[key].unsupported(remedy);
  }
}

void read_common(const Field& body, Request& request) {
  for (const std::string_view key : {"n", "best_of"}) {
    if (body[key].integer(1, INT_MAX).value_or(1) > 1) body[key].unsupported("send one request for each answer");
  }
  refuse_unless_blank(body,
                      {"grammar", "json_schema", "guided_json", "guided_regex", "guided_choice", "guided_grammar",
                       "structured_outputs"},
                      "give a JSON schema as the format of the response");
  refuse_unless_blank(body,
                      {"mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range", "min_tokens",
                       "stop_token_ids", "use_beam_search", "moderation"},
                      "leave it out");
  if (body["typical_p"].number(0, 1).value_or(1) != 1) body["typical_p"].unsupported("use top_p or min_p");

  SamplingOptions& sampling = request.sampling;
  read_number(body["temperature"], 0, 100, sampling.temperature);
  read_number(body["top_p"], 0, 1, sampling.top_p);
  read_number(body["min_p"], 0, 1, sampling.min_p);
  read_number(body.either("repeat_penalty", "repetition_penalty"), 0.01, 100, sampling.repeat_penalty);
  sampling.top_k = std::max(0, body["top_k"].integer(-1, INT_MAX).value_or(sampling.top_k));
  sampling.seed = body["seed"].bits().value_or(sampling.seed);

  ReplyOptions& reply = request.reply;
  reply.stream = body["stream"].flag().value_or(false);
  reply.stream_usage = body["stream_options"]["include_usage"].flag().value_or(false);
  reply.ignore_eos = body["ignore_eos"].flag().value_or(false);
  reply.reasoning_budget = body["reasoning_budget"].integer(-1, INT_MAX);
  if (reply.reasoning_budget == -1) reply.reasoning_budget.reset();
  read_number(body["frequency_penalty"], -2, 2, reply.frequency_penalty);
  read_number(body["presence_penalty"], -2, 2, reply.presence_penalty);
  read_biases(body["logit_bias"], request);

  const Field variables = body["chat_template_kwargs"];
  variables.each_member(
      [](std::string_view key, const Field& value) {
        if (key == "messages" || key == "tools" || key == "add_generation_prompt") value.unsupported("leave it out");
      },
      64);
  request.template_variables = variables.object();
  if (variables["enable_thinking"]) request.enable_thinking = variables["enable_thinking"].flag();
}

std::optional<int> read_max_tokens(const Field& field) {
  if (field.is_number() && field.dump() == "-1") return std::nullopt;  // llama.cpp's word for no limit.
  return field.integer(1, INT_MAX);
}

void read_stop_strings(const Field& field, Request& request) {
  const auto add = [&](const Field& stop) {
    if (stop.text().size() > kLongestStopString) stop.invalid(fmt::format("at most {} bytes", kLongestStopString));
    if (!stop.text().empty() && !request.wants_json) request.reply.stop_strings.push_back(stop.text());
  };
  if (field.is_text()) return add(field);
  field.each_item(add, kMostStopStrings);
}

void read_effort(const Field& field, Request& request) {
  if (!field) return;
  constexpr std::pair<std::string_view, std::string_view> kEfforts[] = {
      {"none", "low"},  {"minimal", "low"}, {"low", "low"}, {"medium", "medium"},
      {"high", "high"}, {"xhigh", "high"},  {"max", "high"}};
  for (const auto& [name, effort] : kEfforts) {
    if (name != field.text()) continue;
    request.reasoning_effort = effort;
    request.enable_thinking = name != "none";
    return;
  }
  field.invalid("none, minimal, low, medium, high, xhigh or max");
}

Role read_role(const Field& field) {
  const std::string& role = field.text();
  if (role == "system" || role == "developer") return Role::kSystem;
  if (role == "user") return Role::kUser;
  if (role == "assistant") return Role::kAssistant;
  if (role == "tool") return Role::kTool;
  field.unsupported("use system, developer, user, assistant or tool");
}

void append_paragraph(std::string& text, std::string_view paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

std::string read_text_parts(const Field& content) {
  if (content.is_text()) return content.text();
  if (content && !content.is_list()) content.invalid("text, or a list of parts");
  std::string text;
  content.each_item([&](const Field& part) {
    const Field type = part["type"];
    if (type.text() != "text" && type.text() != "input_text" && type.text() != "output_text" &&
        type.text() != "refusal" && type.text() != "reasoning_text") {
      type.unsupported("models are served as text, so send only text");
    }
    const Field words = part[type.text() == "refusal" ? "refusal" : "text"];
    append_paragraph(text, words.text());
  });
  return text;
}

void add_tool(const Field& function, std::string_view schema_key, Request& request) {
  const Field name = function["name"];
  if (!is_tool_name(name.text()))
    name.invalid(fmt::format("1 to {} letters, digits, dots, dashes and underscores", kLongestName));
  if (std::ranges::count(request.tools, name.text(), &Tool::name) > 0) name.invalid("each tool a name of its own");
  request.tools.push_back({name.text(), function["description"].text_or_empty(), function[schema_key].object(),
                           function["strict"].flag().value_or(false)});
}

void choose_tool(ToolChoice choice, const Field& field, const Field& name, Request& request) {
  request.reply.tool_choice = choice;
  if (choice == ToolChoice::kRequired && request.tools.empty()) field.invalid("`tools` with it");
  if (choice != ToolChoice::kNamed) return;
  if (std::ranges::count(request.tools, name.text(), &Tool::name) == 0) name.invalid("the name of one of `tools`");
  request.reply.chosen_tool = name.text();
}

void read_openai_tools(const Field& body, Request& request) {
  const auto function_of = [](const Field& item) {
    if (item["type"].text() != "function") item["type"].unsupported("use only tools of the type \"function\"");
    return item["function"] ? item["function"] : item;
  };
  body["tools"].each_item([&](const Field& tool) { add_tool(function_of(tool), "parameters", request); }, kMostTools);
  request.reply.parallel_calls = body["parallel_tool_calls"].flag().value_or(true);
  const Field choice = body["tool_choice"];
  if (!choice) return;
  if (!choice.is_text()) return choose_tool(ToolChoice::kNamed, choice, function_of(choice)["name"], request);
  if (choice.text() == "auto") return;
  if (choice.text() != "none" && choice.text() != "required") choice.invalid("none, auto, required or a function");
  choose_tool(choice.text() == "none" ? ToolChoice::kNone : ToolChoice::kRequired, choice, choice, request);
}

void read_openai_format(const Field& format, Request& request) {
  if (!format) return;
  const Field type = format["type"];
  if (type.text() == "text") return;
  if (type.text() != "json_object" && type.text() != "json_schema")
    type.unsupported("use text, json_object or json_schema");
  const Field details = format["json_schema"] ? format["json_schema"] : format;
  const Field schema = details["schema"];
  if (type.text() == "json_schema" && !schema) schema.invalid("a JSON schema");
  request.wants_json = true;
  request.schema = schema.object();
  request.schema_is_strict = details["strict"].flag().value_or(false);
}

}  // namespace plimsoll::wire
