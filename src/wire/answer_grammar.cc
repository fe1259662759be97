#include "wire/answer_grammar.h"

#include <algorithm>

#include "base/fail.h"
#include "grammar/schema.h"
#include "wire/limits.h"

namespace plimsoll::wire {
namespace {

using grammar::kNever;
using grammar::kReturn;
using grammar::NodeId;

class AnswerGrammar {
 public:
  AnswerGrammar(const Request& request, const CallSyntax& syntax) : request_(request), syntax_(syntax) {}

  grammar::Grammar build(AnswerStart start) && {
    const bool has_channels = start.kind == AnswerStart::Kind::kChannels;
    const ToolChoice choice = request_.reply.tool_choice;
    const NodeId after_opener = request_.tools.empty() ? kNever : calls();
    NodeId text = kNever;
    if (choice != ToolChoice::kRequired && choice != ToolChoice::kNamed) {
      text = request_.wants_json ? json()
             : has_channels      ? builder_.text_until(kMessageEnd, kNever, kReturn)
                                 : builder_.text_until(syntax_.opener, after_opener, kReturn);
    }
    const NodeId answer = builder_.either(builder_.literal(has_channels ? kFinalHeader : "", text),
                                          builder_.literal(syntax_.opener, after_opener));
    const NodeId whole = has_channels ? after_analysis(answer) : after_thought(start, answer);
    const std::vector<bool> live = builder_.live_nodes();
    for (const auto& [name, part] : schemas_) {
      if (!live[part])
        fail(ErrorKind::kUsage, "invalid_schema", "no value can match the schema of {}; correct it", name);
    }
    return std::move(builder_).finish(whole);
  }

 private:
  NodeId json() {
    const Json* schema = request_.schema;
    schemas_.emplace_back("the response",
                          compiler_.add(schema, true, schema != nullptr ? grammar::kAllTypes : grammar::kObjectType));
    return schemas_.back().second;
  }

  NodeId arguments(const Tool& tool) {
    const grammar::Notation& notation = *syntax_.arguments;
    if (tool.parameters == nullptr) return builder_.literal(notation.open, builder_.literal(notation.close, kReturn));
    try {
      schemas_.emplace_back(tool.name, compiler_.add(tool.parameters, tool.strict, grammar::kObjectType, notation));
    } catch (const Error& error) {
      fail(error.kind(), error.code(), "in the tool {}, {}", tool.name, error.what());
    }
    return schemas_.back().second;
  }

  /// What follows the opener.
  NodeId calls() {
    const ReplyOptions& reply = request_.reply;
    NodeId after_name = builder_.literal(syntax_.after_name, kReturn);
    if (!syntax_.before_id.empty()) {
      const NodeId letter = builder_.byte(
          grammar::byte_range('a', 'z') | grammar::byte_range('A', 'Z') | grammar::byte_range('0', '9'), kReturn);
      after_name = builder_.literal(syntax_.before_id, builder_.repeat(letter, 9, 9, after_name));
    }
    const NodeId end = builder_.literal(syntax_.after_arguments, kReturn);
    NodeId named = kNever;
    for (const Tool& tool : request_.tools) {
      if (reply.tool_choice == ToolChoice::kNamed && tool.name != reply.chosen_tool) continue;
      named = builder_.either(
          named, builder_.literal(tool.name, builder_.call(after_name, builder_.call(arguments(tool), end))));
    }
    const NodeId call = builder_.literal(syntax_.before_name, named);
    const bool is_single = syntax_.has_one_call() || !reply.parallel_calls || reply.tool_choice == ToolChoice::kNamed;
    const NodeId others = builder_.repeat(builder_.literal(syntax_.separator, call), 0, is_single ? 0 : kMostCalls - 1,
                                          builder_.literal(syntax_.closer, kReturn));
    return builder_.literal(syntax_.lead, builder_.call(call, others));
  }

  NodeId after_space(NodeId next) {
    return builder_.repeat(builder_.byte(grammar::bytes_of(" \n"), kReturn), 0, 2, next);
  }

  NodeId after_thought(AnswerStart start, NodeId answer) {
    if (start.thought == nullptr) return answer;
    const NodeId thought = builder_.text_until(start.thought->close, after_space(answer), kNever);
    if (start.kind == AnswerStart::Kind::kThinking) return thought;
    return builder_.either(answer, builder_.literal(start.thought->open, thought));
  }

  NodeId after_analysis(NodeId answer) {
    const NodeId thought = builder_.text_until(kMessageEnd, builder_.literal(kNextMessage, answer), kNever);
    return builder_.either(answer, builder_.literal(kAnalysisHeader, thought));
  }

  const Request& request_;
  const CallSyntax& syntax_;
  grammar::Builder builder_;
  grammar::SchemaCompiler compiler_{builder_};
  std::vector<std::pair<std::string_view, NodeId>> schemas_;
};

}  // namespace

std::optional<grammar::Grammar> answer_grammar(const Request& request, AnswerStart start,
                                               const TemplateTraits& traits) {
  const ToolChoice choice = request.reply.tool_choice;
  const bool must_call = choice == ToolChoice::kRequired || choice == ToolChoice::kNamed;
  if (request.continues_answer && (must_call || request.wants_json)) {
    fail(ErrorKind::kUsage, "unsupported_parameter",
         "an answer that has been begun cannot be held to a schema or a tool; end `messages` with the user's");
  }
  const bool is_promised = must_call || request.wants_json || std::ranges::any_of(request.tools, &Tool::strict);
  // A model whose template has no tools was seldom trained to call them, and invents names unless it is held to them.
  if (!is_promised && (request.tools.empty() || traits.lists_tools)) return std::nullopt;
  try {
    return AnswerGrammar(request, *traits.syntax).build(start);
  } catch (const Error&) {
    if (is_promised) throw;
    return std::nullopt;
  }
}

}  // namespace plimsoll::wire
