#pragma once

#include <optional>

#include "grammar/grammar.h"
#include "wire/request.h"
#include "wire/splitter.h"

namespace plimsoll::wire {

/// All that the model may write: any thought, and then the JSON or the calls that the request asks for. Nothing if the
/// request asks for neither, and has no strict tool. Throws kUsage for a schema that cannot be enforced.
std::optional<grammar::Grammar> answer_grammar(const Request& request, AnswerStart start, const CallSyntax& syntax);

}  // namespace plimsoll::wire
