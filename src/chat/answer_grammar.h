#pragma once

// Builds the grammar that constrains a reply.

#include <optional>

#include "chat/output/splitter.h"
#include "chat/request.h"
#include "chat/template_traits.h"
#include "grammar/grammar.h"

namespace plimsoll::chat {

/// All that the model may write: any thought, and then the JSON or the calls that the request asks for. Nothing if the
/// model is free to write what it likes. Throws kUsage for a strict schema that cannot be enforced.
std::optional<grammar::Grammar> answer_grammar(const Request& request, AnswerStart start, const TemplateTraits& traits);

}  // namespace plimsoll::chat
