// `inspect`: a model's sizes, from its headers.

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_reports.h"
#include "cli/setup.h"
#include "cli/text_reports.h"

namespace plimsoll {
namespace {

int inspect_command(const Arguments& arguments) {
  const Inspection inspection = inspect(ModelLocation(arguments.model, show_downloads()).open_headers());
  arguments.json ? print_inspection_json(inspection) : print_result(inspection_report(inspection));
  return 0;
}

}  // namespace

void declare_inspect_command(CommandLine& line, Arguments& to) {
  Command inspect = add_command(line, to, "inspect", "Show a model's sizes, from its headers alone", inspect_command,
                                "  plimsoll inspect model.gguf\n  plimsoll inspect openai-community/gpt2 --json");
  add_model(inspect, to);
}

}  // namespace plimsoll
