#pragma once

// CallSyntax describes how each family writes its reasoning and its tool calls. One table serves the parser, the
// grammar and the prompt.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/output/cursor.h"
#include "chat/request.h"
#include "grammar/notation.h"

namespace plimsoll::chat {

struct ThoughtMarkers {
  std::string_view open;
  std::string_view close;
};

inline constexpr ThoughtMarkers kThoughtMarkers[] = {
    {"<think>", "</think>"}, {"<|channel>thought", "<channel|>"}, {"[THINK]", "[/THINK]"}};

// gpt-oss's harmony format: several messages, each on a channel.
constexpr std::string_view kChannelStart = "<|channel|>";
constexpr std::string_view kAnalysisHeader = "<|channel|>analysis<|message|>";
constexpr std::string_view kFinalHeader = "<|channel|>final<|message|>";
constexpr std::string_view kBodyStart = "<|message|>";
constexpr std::string_view kMessageEnd = "<|end|>";
constexpr std::string_view kNextMessage = "<|start|>assistant";

/// Calls are `opener lead CALL (separator CALL)* closer`, and a CALL is `before_name NAME after_name ARGUMENTS
/// after_arguments`.
struct CallSyntax {
  std::string_view name;
  std::string_view opener;  ///< Its first byte does not recur in it.
  std::string_view lead;
  std::string_view before_name;
  std::string_view before_id;  ///< If there is one, it follows the name with an id of nine letters and digits.
  std::string_view after_name;
  const grammar::Notation* arguments = &grammar::kJsonNotation;
  std::string_view after_arguments;
  std::string_view separator;
  std::string_view closer;

  bool has_one_call() const { return separator.empty() && closer.empty(); }
  /// The call is a JSON object with the name in it.
  bool is_json() const { return after_name.starts_with('"'); }
  /// Ordinary text can start in the same way, so only the name of a known tool makes it a call.
  bool is_unmarked() const { return opener.starts_with('{'); }
  bool has_tags() const { return arguments->open.empty(); }
  bool has_short_ids() const { return opener == "[TOOL_CALLS]"; }
};

/// Llama may put this before a call.
constexpr std::string_view kPythonTag = "<|python_tag|>";

std::span<const CallSyntax> call_syntaxes();
const CallSyntax& call_syntax(std::string_view name);

/// Whether a part of a syntax is a tag or a marker, which prose does not hold by chance.
bool is_markup(std::string_view text);
/// `text` cut into its markers and the runs of other bytes between them, without white space.
std::vector<std::string_view> pieces_of(std::string_view text);
/// The pieces that follow a call's arguments, and then those that end a list of calls. A model may skip any of them.
std::vector<std::string_view> closers_of(const CallSyntax& syntax);

struct TakenClosers {
  size_t count = 0;
  bool has_markup = false;
  bool has_last = false;
};
/// Passes over those of `closers` that come next, in their order. A marker may come several times.
TakenClosers take_closers(Cursor& cursor, std::span<const std::string_view> closers);

/// Each call's `arguments` must already be in the syntax's notation.
std::string write_calls(const CallSyntax& syntax, std::span<const ToolCall> calls);

/// Whether a grammar may need this special token.
bool is_marker(std::string_view piece, const CallSyntax& syntax);

}  // namespace plimsoll::chat
