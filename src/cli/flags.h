#pragma once

// The flags that several commands share.

#include "cli/arguments.h"
#include "cli/command_line.h"

namespace plimsoll {

/// Adds a command that has --json, and that sets `to.command` to `run` when it is chosen.
Command add_command(CommandLine& line, Arguments& to, const char* name, const char* description, RunCommand run,
                    const char* examples);

void add_model(Command& command, Arguments& to, bool required = true);
void add_input_flags(Command& command, Arguments& to);
void add_token_flag(Command& command, Arguments& to);
void add_template_flags(Command& command, Arguments& to);
/// For the commands that generate.
void add_unsupported_flag(Command& command, Arguments& to);
void add_threads_flag(Command& command, Arguments& to);
void add_probe_flag(Command& command, Arguments& to);
void add_workload_flags(Command& command, Arguments& to);
void add_planning_flags(Command& command, Arguments& to);

}  // namespace plimsoll
