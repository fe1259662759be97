// The calls that load no weights. Each runs its command, and returns what that would have printed.

#include "cli/commands.h"
#include "cli/console.h"
#include "library/boundary.h"
#include "library/options.h"

namespace plimsoll {
namespace {

Document document_of(void (*declare)(CommandLine&, Arguments&), const std::string& model, const Options& options) {
  return as_library([&] {
    Arguments arguments;
    CommandLine line("", "");
    declare(line, arguments);
    parse_options(line, options, {"emit"}, model);
    arguments.json = true;
    return Document::parse(captured_results([&] { arguments.command(arguments); }));
  });
}

}  // namespace

const char* version() { return PLIMSOLL_VERSION; }

Document inspect_model(const std::string& model, const Options& options) {
  return document_of(declare_inspect_command, model, options);
}

Document plan_model(const std::string& model, const Options& options) {
  return document_of(declare_plan_command, model, options);
}

}  // namespace plimsoll
