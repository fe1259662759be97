// `serve`: plans for another engine's server, and becomes it.

#include <algorithm>
#include <cctype>

#include "api/weight_names.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/engine_launch.h"
#include "cli/plan_json.h"
#include "cli/setup.h"
#include "external/process.h"

namespace plimsoll {
namespace {

bool has_only(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](unsigned char letter) {
    return std::isalnum(letter) != 0 || punctuation.find(static_cast<char>(letter)) != std::string_view::npos;
  });
}

std::string checked_host(const std::string& host) {
  if (!has_only(host, ".:-_") || host.starts_with('-'))
    fail(ErrorKind::kUsage, "bad_value", "\"{}\" is no address; give one such as 127.0.0.1", printable(host));
  return host;
}

/// These are the characters of a bearer token. llama.cpp would take a comma to divide two keys.
std::string checked_key(const std::string& key) {
  if (!has_only(key, "-._~+/="))
    fail(ErrorKind::kUsage, "bad_value", "the key cannot be used; give one of letters, digits and -._~+/=");
  return key;
}

void set_flag(EngineCommand& command, const std::string& flag, const std::string& value) {
  const auto found = std::ranges::find(command.argv, flag);
  found == command.argv.end() ? command.add(flag, value) : void(found[1] = value);
}

/// The key goes by the environment, where other users cannot read it.
const char* key_variable(const ExternalRequest& request) {
  if (request.engine == ExternalEngine::kVllm) return "VLLM_API_KEY";
  if (!request.installed || request.installed->help.find("LLAMA_API_KEY") == std::string::npos)
    fail(ErrorKind::kUsage, "cannot_launch", "this llama-server would ignore the key; install a newer one");
  return "LLAMA_API_KEY";
}

int serve_command(const Arguments& arguments) {
  const std::optional<ExternalEngine> engine = chosen_engine(arguments.engine);
  if (!engine)
    fail(ErrorKind::kUsage, "usage", "Plimsoll's own engine has no server; add --engine llama.cpp or --engine vllm");
  if (arguments.api_key && arguments.engine.emit)
    fail(ErrorKind::kUsage, "usage",
         "--emit would print the key; drop --api-key, and set LLAMA_API_KEY or VLLM_API_KEY");

  const std::string name = model_with_weights(arguments.model, arguments.weights_name);
  ModelLocation location(name, show_downloads());
  EnginePlan planned = plan_for_engine(arguments, *engine, EngineUse::kServe, name, location, std::nullopt);
  if (!planned.plan.fits) return refuse_launch(arguments, planned.report);
  check_launch(arguments, planned.plan);
  const char* variable = arguments.api_key ? key_variable(planned.request) : nullptr;

  EngineCommand& command = planned.plan.command;
  set_flag(command, "--host", arguments.host);
  set_flag(command, "--port", std::to_string(arguments.port));
  if (!prepare_launch(arguments, planned, location)) return 0;
  if (arguments.json) print_plan_json(planned.report);

  const bool is_loopback =
      arguments.host == "localhost" || arguments.host == "::1" || arguments.host.starts_with("127.");
  if (arguments.api_key) {
    command.environment.emplace_back(variable, *arguments.api_key);
  } else if (!is_loopback) {
    print_note(fmt::format("warning: without --api-key, anyone who can reach {} can use the model\n", arguments.host));
  }
  replace_process(command);
}

}  // namespace

void declare_serve_command(CommandLine& line, Arguments& to) {
  Command serve = add_command(line, to, "serve", "Plan, and start the server of llama.cpp or vLLM", serve_command,
                              "  plimsoll serve model.gguf --engine llama.cpp --ctx 32k --parallel 2\n"
                              "  plimsoll serve Qwen/Qwen3-8B --engine vllm --host 0.0.0.0 --api-key KEY");
  add_model(serve, to);
  serve.group("Server")
      .option("--host", "ADDRESS", "Where to listen (default 127.0.0.1)",
              [&to](const std::string& host) { to.host = checked_host(host); })
      .count("--port", to.port, 1, 65535, "The port (default 8080)")
      .option("--api-key", "KEY", "The key that clients must send",
              [&to](const std::string& key) { to.api_key = checked_key(key); });
  add_planning_flags(serve, to);
  add_engine_flags(serve, to.engine);
}

}  // namespace plimsoll
