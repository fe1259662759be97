#pragma once

#include <optional>

#include "grammar/grammar.h"
#include "wire/request.h"
#include "wire/splitter.h"
#include "wire/template_traits.h"

namespace plimsoll::wire {

/// All that the model may write: any thought, and then the JSON or the calls that the request asks for. Nothing if the
/// model is free to write what it likes. Throws kUsage for a strict schema that cannot be enforced.
std::optional<grammar::Grammar> answer_grammar(const Request& request, AnswerStart start, const TemplateTraits& traits);

}  // namespace plimsoll::wire
