#pragma once

// Completion scripts, made from the declared commands so that they cannot fall behind.

#include <span>
#include <string>

#include "cli/command_line.h"

namespace plimsoll {

struct Arguments;

void declare_completions_commands(CommandLine& line, Arguments& to);

std::string bash_completions(std::span<const CommandHelp> commands);
std::string zsh_completions(std::span<const CommandHelp> commands);
std::string fish_completions(std::span<const CommandHelp> commands);

}  // namespace plimsoll
