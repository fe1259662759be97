// `completions`: the script with which a shell completes commands and flags.

#include "cli/arguments.h"
#include "cli/completions.h"
#include "cli/console.h"
#include "cli/json_reports.h"

namespace plimsoll {

void declare_completions_commands(CommandLine& line, Arguments& to) {
  line.add("completions", "Print the completion script of a shell", "  plimsoll completions bash", [] {});
  const auto add_shell = [&](const char* name, const char* description, auto script_of, const char* example) {
    // The line is complete only by the time of parsing, and gone by the time that the command runs.
    const auto choose = [&line, &to, script_of] {
      to.command = [script = script_of(line.describe())](const Arguments& arguments) {
        arguments.json ? print_text_json(script) : print_result(script);
        return 0;
      };
    };
    line.add(name, description, example, choose).flag("--json", to.json, "Print one JSON document");
  };
  add_shell("completions bash", "For bash", bash_completions, "  source <(plimsoll completions bash)");
  add_shell("completions zsh", "For zsh, after compinit", zsh_completions, "  source <(plimsoll completions zsh)");
  add_shell("completions fish", "For fish", fish_completions, "  plimsoll completions fish | source");
}

}  // namespace plimsoll
