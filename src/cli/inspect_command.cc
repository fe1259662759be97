// `inspect`: a model's sizes, from its headers.

#include "api/weight_names.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/inspect_reports.h"
#include "cli/setup.h"

namespace plimsoll {
namespace {

uint64_t context_to_inspect(const Arguments& arguments, const Inspection& inspection) {
  constexpr int kIfUnstated = 4096;
  const int trained = inspection.model_sizes.has_value() ? inspection.model_sizes.value().trained_context : 0;
  return arguments.request.context.value_or(trained > 0 ? trained : kIfUnstated);
}

int inspect_command(const Arguments& arguments) {
  const Inspection inspection =
      inspect(ModelLocation(arguments.model, show_downloads()).open_headers(Weights::kOptional),
              names_a_precision(arguments.weights_name) ? arguments.weights_name : "");
  const uint64_t context = context_to_inspect(arguments, inspection);
  arguments.json ? print_sizes_json(inspection, context) : print_result(sizes_report(inspection, context));
  return 0;
}

}  // namespace

void declare_inspect_command(CommandLine& line, Arguments& to) {
  Command inspect =
      add_command(line, to, "inspect", "Show a model's sizes, from its headers or its config alone", inspect_command,
                  "  plimsoll inspect model.gguf\n  plimsoll inspect openai-community/gpt2 --json\n"
                  "  plimsoll inspect config.json --weights q4_k_m --ctx 32k");
  add_model(inspect, to);
  inspect
      .count("--ctx,-c", to.request.context, 1, PlanRequest::kLargestContext,
             "Tokens of context to size the cache for (default: all that the model was trained on)")
      .option("--weights", "NAME", "Estimate for another precision: q8_0, q4_k_m, iq2_m, fp8, awq, ...",
              [&to](const std::string& name) { to.weights_name = name; });
}

}  // namespace plimsoll
