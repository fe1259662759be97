#pragma once

#include "cli/flags.h"

namespace plimsoll {

// Each file of commands declares its own, with their flags.
void declare_run_command(CommandLine& line, Arguments& to);
void declare_plan_command(CommandLine& line, Arguments& to);
void declare_serve_command(CommandLine& line, Arguments& to);
void declare_profile_command(CommandLine& line, Arguments& to);
void declare_inspect_command(CommandLine& line, Arguments& to);
void declare_device_command(CommandLine& line, Arguments& to);
void declare_measure_commands(CommandLine& line, Arguments& to);
void declare_text_commands(CommandLine& line, Arguments& to);
void declare_store_commands(CommandLine& line, Arguments& to);
void declare_runs_commands(CommandLine& line, Arguments& to);
void declare_evaluate_command(CommandLine& line, Arguments& to);
void declare_tune_command(CommandLine& line, Arguments& to);

}  // namespace plimsoll
