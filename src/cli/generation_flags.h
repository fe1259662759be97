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

PlanRequest request_to_answer(const Arguments& arguments, std::span<const Token> prompt);
/// What is expected before the answer, and what it turned out to be.
Workload workload_to_answer(const Arguments& arguments, std::span<const Token> prompt);
Workload workload_of(const Generation& generation, std::span<const Token> prompt);

}  // namespace plimsoll
