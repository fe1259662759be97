#include "chat/call_syntax.h"
#include "base/strings.h"

#include <algorithm>

namespace plimsoll::chat {
namespace {

using grammar::kJsonNotation;
using grammar::Notation;

constexpr Notation kQwenValue{.string_close = "</parameter>", .python_words = true, .inner = &kJsonNotation};
constexpr Notation kGlmValue{.string_close = "</arg_value>", .inner = &kJsonNotation};
constexpr Notation kPythonValue{.python_words = true};

constexpr Notation tagged(std::string_view before_key, std::string_view after_key, std::string_view after_value,
                          const Notation& value) {
  return {.open = "",
          .before_key = before_key,
          .after_key = after_key,
          .after_value = after_value,
          .separator = "",
          .close = "",
          .spaced = false,
          .inner = &value};
}

constexpr Notation kQwenArguments = tagged("<parameter=", ">\n", "\n</parameter>\n", kQwenValue);
constexpr Notation kGlmArguments = tagged("<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n", kGlmValue);
constexpr Notation kTightGlmArguments = tagged("<arg_key>", "</arg_key><arg_value>", "</arg_value>", kGlmValue);
constexpr Notation kPythonArguments{.open = "(",
                                    .before_key = "",
                                    .after_key = "=",
                                    .separator = ", ",
                                    .close = ")",
                                    .spaced = false,
                                    .inner = &kPythonValue};
constexpr Notation kGemmaArguments{
    .before_key = "", .after_key = ":", .string_open = "<|\"|>", .string_close = "<|\"|>", .spaced = false};

constexpr CallSyntax json_list_syntax(std::string_view name, std::string_view opener, std::string_view closer) {
  return {.name = name,
          .opener = opener,
          .lead = "[",
          .before_name = R"({"name": ")",
          .after_name = R"(", "arguments": )",
          .after_arguments = "}",
          .separator = ", ",
          .closer = closer};
}

constexpr CallSyntax kCallSyntaxes[] = {
    {.name = "hermes",
     .opener = "<tool_call>",
     .before_name = "\n{\"name\": \"",
     .after_name = R"(", "arguments": )",
     .after_arguments = "}\n</tool_call>",
     .separator = "\n<tool_call>"},
    {.name = "qwen_xml",
     .opener = "<tool_call>",
     .before_name = "\n<function=",
     .after_name = ">\n",
     .arguments = &kQwenArguments,
     .after_arguments = "</function>\n</tool_call>",
     .separator = "\n<tool_call>"},
    {.name = "glm",
     .opener = "<tool_call>",
     .after_name = "\n",
     .arguments = &kGlmArguments,
     .after_arguments = "</tool_call>",
     .separator = "\n<tool_call>"},
    {.name = "glm_tight",
     .opener = "<tool_call>",
     .arguments = &kTightGlmArguments,
     .after_arguments = "</tool_call>",
     .separator = "<tool_call>"},
    {.name = "gemma4",
     .opener = "<|tool_call>",
     .before_name = "call:",
     .arguments = &kGemmaArguments,
     .after_arguments = "<tool_call|>",
     .separator = "<|tool_call>"},
    {.name = "lfm2",
     .opener = "<|tool_call_start|>",
     .lead = "[",
     .arguments = &kPythonArguments,
     .separator = ", ",
     .closer = "]<|tool_call_end|>"},
    {.name = "mistral", .opener = "[TOOL_CALLS]", .after_name = "[ARGS]", .separator = "[TOOL_CALLS]"},
    {.name = "mistral_ids",
     .opener = "[TOOL_CALLS]",
     .before_id = "[CALL_ID]",
     .after_name = "[ARGS]",
     .separator = "[TOOL_CALLS]"},
    json_list_syntax("mistral_list", "[TOOL_CALLS]", "]"),
    json_list_syntax("granite3", "<|tool_call|>", "]"),
    json_list_syntax("nemotron", "<TOOLCALL>", "]</TOOLCALL>"),
    {.name = "deepseek_v3",
     .opener = "<｜tool▁calls▁begin｜>",
     .before_name = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
     .after_name = "\n```json\n",
     .after_arguments = "\n```<｜tool▁call▁end｜>",
     .separator = "\n",
     .closer = "<｜tool▁calls▁end｜>"},
    {.name = "deepseek_v3.1",
     .opener = "<｜tool▁calls▁begin｜>",
     .before_name = "<｜tool▁call▁begin｜>",
     .after_name = "<｜tool▁sep｜>",
     .after_arguments = "<｜tool▁call▁end｜>",
     .closer = "<｜tool▁calls▁end｜>"},
    {.name = "harmony", .opener = "<|channel|>commentary to=functions.", .after_name = " <|constrain|>json<|message|>"},
    {.name = "llama3",
     .opener = R"({"name":)",
     .before_name = " \"",
     .after_name = R"(", "parameters": )",
     .after_arguments = "}"},
};

}  // namespace

std::span<const CallSyntax> call_syntaxes() { return kCallSyntaxes; }

const CallSyntax& call_syntax(std::string_view name) {
  return *std::ranges::find(kCallSyntaxes, name, &CallSyntax::name);
}

bool is_markup(std::string_view text) {
  return text.find('<') != std::string_view::npos || (text.size() > 2 && text.starts_with('[') && text.ends_with(']'));
}

std::vector<std::string_view> pieces_of(std::string_view text) {
  std::vector<std::string_view> pieces;
  for (text = trim_start(text); !text.empty();) {
    const size_t size = text.starts_with('<') ? text.find('>') : text.find_first_of(" \n<") - 1;
    pieces.push_back(text.substr(0, std::min(size, text.size() - 1) + 1));
    text = trim_start(text.substr(pieces.back().size()));
  }
  return pieces;
}

std::vector<std::string_view> closers_of(const CallSyntax& syntax) {
  std::vector<std::string_view> closers = pieces_of(syntax.after_arguments.substr(syntax.is_json() ? 1 : 0));
  for (const std::string_view piece : pieces_of(syntax.closer)) closers.push_back(piece);
  return closers;
}

TakenClosers take_closers(Cursor& cursor, std::span<const std::string_view> closers) {
  TakenClosers taken;
  for (const std::string_view closer : closers) {
    taken.has_last = is_markup(closer) ? cursor.take_repeated(closer) : cursor.take(closer);
    if (!taken.has_last) continue;
    ++taken.count;
    taken.has_markup |= is_markup(closer);
  }
  return taken;
}

std::string write_calls(const CallSyntax& syntax, std::span<const ToolCall> calls) {
  std::string text;
  text.append(syntax.opener).append(syntax.lead);
  for (const ToolCall& call : calls) {
    if (&call != calls.data()) text += syntax.separator;
    text.append(syntax.before_name).append(call.name);
    if (!syntax.before_id.empty()) text.append(syntax.before_id).append(call.id);
    text.append(syntax.after_name).append(call.arguments).append(syntax.after_arguments);
  }
  text += syntax.closer;
  return text;
}

bool is_marker(std::string_view piece, const CallSyntax& syntax) {
  const auto within = [&](std::string_view text) { return text.find(piece) != std::string_view::npos; };
  const Notation& arguments = *syntax.arguments;
  const std::string_view texts[] = {
      syntax.opener, syntax.before_name,   syntax.before_id,    syntax.after_name,     syntax.after_arguments,
      syntax.closer, arguments.before_key, arguments.after_key, arguments.after_value, arguments.string_open};
  const std::string_view channels[] = {kAnalysisHeader, kMessageEnd, kNextMessage};
  return std::ranges::any_of(texts, within) || (syntax.name == "harmony" && std::ranges::any_of(channels, within)) ||
         std::ranges::any_of(kThoughtMarkers,
                             [&](const ThoughtMarkers& each) { return within(each.open) || within(each.close); });
}

}  // namespace plimsoll::chat
