#pragma once

// The Reply of every API: it steers sampling, parts the text, and decides when the answer has ended.

#include <memory>
#include <optional>

#include "grammar/matcher.h"
#include "wire/call_parser.h"
#include "wire/splitter.h"
#include "wire/translator.h"

namespace plimsoll::wire {

struct ReplySetup {
  Api api;
  ReplyOptions options;
  int prompt_tokens = 0;
  int max_tokens = 0;
  AnswerStart start;
  const CallSyntax* calls = nullptr;  ///< Null if no tool is on offer.
  ToolTypes tools;
  std::optional<grammar::Grammar> grammar;
  bool drops_first_space = false;  ///< SentencePiece starts a text with one.
};

/// The model and the index must outlive the reply.
std::unique_ptr<Reply> make_reply(ReplySetup setup, const ServedModel& model, const grammar::TokenIndex& index);

}  // namespace plimsoll::wire
