#include <algorithm>
#include <new>
#include <span>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/completions.h"
#include "cli/console.h"
#include "cli/json_reports.h"
#include "device/process_limits.h"
#include "os/memory.h"
#include "os/resource_limits.h"
#include "os/signals.h"

namespace plimsoll {
namespace {

int report(const Error& error, bool as_json) noexcept {
  try {
    print_note(std::string("plimsoll: ") + error.what() + "\n");
    if (as_json) print_error_json(error);
  } catch (...) {  // The output itself is what failed; the status still tells.
  }
  return static_cast<int>(error.kind());
}

/// False after printing help or the version.
bool parse_arguments(int argc, const char* const* argv, Arguments& to) {
  CommandLine line(
      "Plimsoll runs language models on this machine, and says first how much memory and time they will take.",
      "  plimsoll run HuggingFaceTB/SmolLM2-135M-Instruct\n"
      "  plimsoll plan model.gguf --memory 4G\n"
      "  plimsoll run --help");
  declare_run_command(line, to);
  declare_plan_command(line, to);
  declare_serve_command(line, to);
  declare_profile_command(line, to);
  declare_inspect_command(line, to);
  declare_device_command(line, to);
  declare_store_commands(line, to);
  declare_measure_commands(line, to);
  declare_tune_command(line, to);
  declare_runs_commands(line, to);
  declare_evaluate_command(line, to);
  declare_text_commands(line, to);
  declare_completions_commands(line, to);
  return line.parse(argc, argv);
}

int run_program(int argc, const char* const* argv) {
  // Known before parsing, since a usage error is reported as JSON too.
  const bool as_json = std::any_of(argv, argv + argc, [](std::string_view word) { return word == "--json"; });
  try {
    Arguments arguments;
    return parse_arguments(argc, argv, arguments) ? arguments.command(arguments) : 0;
  } catch (const Error& error) {
    return report(error, as_json);
  } catch (const std::bad_alloc&) {
    return report(out_of_memory_error(), as_json);
  } catch (const std::exception& error) {
    return report({ErrorKind::kFailed, "internal_error", printable(error.what(), 400) + "; please report this"},
                  as_json);
  }
}

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) {
  plimsoll::os::adapt_to_process_limits();
  plimsoll::os::survive_file_size_limit();
  plimsoll::os::map_large_blocks();
  return plimsoll::run_program(argc, argv);
}
