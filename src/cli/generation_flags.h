#pragma once

// The flags of the commands that answer a prompt, and what they come to.

#include "api/session.h"
#include "cli/flags.h"

namespace plimsoll {

void add_generation_flags(Command& command, Arguments& to);
/// Throws kUsage for template flags beside an input that uses no template.
void check_template_flags(const Arguments& arguments);

GenerateOptions generate_options(const Arguments& arguments, const Model& model);
/// The input, through the chat template unless the flags say otherwise.
std::vector<Token> read_prompt(const Arguments& arguments, const Model& model);

}  // namespace plimsoll
