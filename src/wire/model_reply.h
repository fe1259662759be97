#pragma once

// The Reply of every API: it steers sampling, parts the text, and decides when the answer has ended.

#include <memory>
#include <optional>

#include "grammar/matcher.h"
#include "wire/answer_check.h"
#include "wire/splitter.h"
#include "wire/translator.h"

namespace plimsoll::wire {

struct ReplySetup {
  Api api;
  ReplyOptions options;
  int prompt_tokens = 0;
  int max_tokens = 0;
  OutputFormat format;
  AnswerCheck check;
  std::optional<grammar::Grammar> grammar;
  bool drops_first_space = false;  ///< SentencePiece starts a text with one.
};

/// The model and the index must outlive the reply. Throws kUsage if what it is asked for cannot fit its memory.
std::unique_ptr<Reply> make_reply(ReplySetup setup, const ServedModel& model, const grammar::TokenIndex& index);

}  // namespace plimsoll::wire
