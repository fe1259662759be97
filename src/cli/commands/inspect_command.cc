// `inspect`: a model's sizes, from its headers.

#include "api/json/inspect_json.h"
#include "cli/commands/commands.h"
#include "cli/console.h"
#include "cli/reports/inspect_reports.h"

namespace plimsoll {
namespace {

int inspect_command(const Arguments& arguments) {
  const InspectResult result = inspect_sizes(arguments);
  arguments.json ? print_json(inspect_json(result)) : print_result(sizes_report(result.inspection, result.context));
  return 0;
}

}  // namespace

void declare_inspect_command(CommandLine& line, Arguments& to) {
  Command& inspect =
      add_command(line, to, {"inspect"}, "Show a model's sizes, from its headers or its config alone", inspect_command,
                  "  plimsoll inspect model.gguf\n  plimsoll inspect openai-community/gpt2 --json\n"
                  "  plimsoll inspect config.json --weights q4_k_m --ctx 32k");
  add_model(inspect, to);
  add_inspect_options(inspect, to);
}

}  // namespace plimsoll
