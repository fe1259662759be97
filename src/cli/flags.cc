#include "cli/flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "api/weight_names.h"
#include "base/ascii.h"
#include "cli/draft_flags.h"
#include "cli/replay.h"
#include "hub/url_secrets.h"
#include "model/model_sizes.h"

namespace plimsoll {
namespace {

std::string weights_named(const std::string& text) {
  std::string name = lower_ascii(text);
  std::vector<std::string_view> known = {"auto", "stored", "fp8", "nvfp4", "awq", "gptq"};
  known.insert(known.begin() + 2, weight_recipes().begin(), weight_recipes().end());
  const bool is_known = std::ranges::any_of(
      known, [&](std::string_view each) { return each == name || (name.ends_with("_k") && each == name + "_m"); });
  if (!is_known) {
    fail(ErrorKind::kUsage, "bad_value", "\"{}\" is not available; give one of {}", printable(text),
         fmt::join(known, ", "));
  }
  return name;
}

double speed_limit(const std::string& text) {
  const auto speed = parse_number<double>(text);
  if (!std::isfinite(speed) || speed < 0) {
    fail(ErrorKind::kUsage, "bad_value", "{} is not a speed; give tokens a second, such as 10", printable(text));
  }
  return speed;
}

Arguments with_safe_names(Arguments arguments) {
  arguments.model = withhold_url_secrets(arguments.model);
  for (std::string& model : arguments.models) model = withhold_url_secrets(model);
  if (arguments.draft) arguments.draft = withhold_url_secrets(*arguments.draft);
  return arguments;
}

}  // namespace

Command add_command(CommandLine& line, Arguments& to, const char* name, const char* description, RunCommand run,
                    const char* examples) {
  const auto checked = [run = std::move(run), name](const Arguments& given) {
    const Arguments arguments = with_safe_names(given);
    const Arguments settled = with_drafting(arguments.plan_file ? with_saved_plan(arguments, name) : arguments, name);
    if (settled.weights_cache != "auto" && chosen_engine(settled.engine)) {
      fail(ErrorKind::kUsage, "usage",
           "--weights-cache is only for Plimsoll's own engine; drop it, or the other engine's flags");
    }
    return run(settled);
  };
  return line.add(name, description, examples, [&to, checked] { to.command = checked; })
      .flag("--json", to.json, "Print one JSON document");
}

void add_model(Command& command, Arguments& to, bool required) {
  command.positional("MODEL", to.model,
                     "A .gguf file, a folder of safetensors, owner/name[:QUANT] on the hub, or a URL", required);
}

void add_input_flags(Command& command, Arguments& to) {
  command.text("-p,--prompt", "TEXT", to.prompt, "The text")
      .text("-f,--file", "FILE", to.file, "The text, from a file (- is standard input)");
}

void add_token_flag(Command& command, Arguments& to) {
  command.text("--tokens", "1,2,3", to.tokens, "Token ids instead of a text");
}

void add_template_flags(Command& command, Arguments& to) {
  command.text("--system", "TEXT", to.system, "The system message")
      .text("--chat-template", "FILE", to.chat_template_file,
            "A template to use instead of the model's own: Jinja, or JSON that holds it");
}

void add_unsupported_flag(Command& command, Arguments& to) {
  command.flag("--ignore-unsupported", to.ignore_unsupported,
               "Go without a setting in the model's files that cannot be honoured, such as num_beams");
}

void add_threads_flag(Command& command, Arguments& to) {
  command.count("--threads,-t", to.request.threads, 1, PlanRequest::kMostThreads, "Default: one for each usable core");
}

void add_probe_flag(Command& command, Arguments& to) {
  command.flag("--probe", to.probe_again, "Measure this machine again, and keep the new rates");
}

void add_workload_flags(Command& command, Arguments& to) {
  constexpr int kMost = PlanRequest::kLargestContext;
  command.count("-p", to.prefill_tokens, 0, kMost, "Tokens of prefill; 0 skips it (default 512)")
      .count("-n", to.decode_tokens, 0, kMost, "Tokens of decode; 0 skips it (default 128)")
      .count("-d", to.depth, 0, kMost, "Tokens of context before each (default 0)");
  add_probe_flag(command, to);
}

void add_planning_flags(Command& command, Arguments& to) {
  command.group("Planning")
      .text("--memory", "SIZE", to.memory,
            "The whole process's budget: 4G, 800M, 80% (default: what is available, less a reserve)")
      .count("--ctx,-c", to.request.context, 1, PlanRequest::kLargestContext,
             "Tokens of context for each sequence, such as 4096 or 32k")
      .option("--parallel", "N", "Sequences to keep room for (default 1)",
              [&to](const std::string& value) {
                to.request.parallel = count_in_range(value, 1, PlanRequest::kMostSequences);
                to.parallel_is_set = true;
              })
      .option("--min-tps", "X", "The slowest acceptable decode, in tokens a second",
              [&to](const std::string& value) { to.min_tps = speed_limit(value); })
      .option("--weights", "auto|stored|q8_0|q4_k|...",
              "The weights' precision: a repository's file of that kind, or else floats quantized at load to q8_0, "
              "q6_k, q5_k, q4_k or q4_0",
              [&to](const std::string& value) { to.weights_name = weights_named(value); })
      .choice("--weights-cache", "auto|on|off",
              "Keep weights that were quantized at load on disk (default: only to stream them)",
              [&to](const std::string& use) { to.weights_cache = use; })
      .choice("--kv", "auto|f16|f32|q8_0|q4_0|fp8", "The attention cache's precision; fp8 needs --engine vllm",
              [&to](const std::string& name) { to.kv_name = name; })
      .choice("--mode", "auto|resident|streamed|expert_cache",
              "Whether weights may be read from the disk as they are needed (default: only if they do not fit)",
              [&to](const std::string& name) {
                to.request.mode.reset();
                for (const WeightMode mode : kWeightModes) {
                  if (name == name_of(mode)) to.request.mode = mode;
                }
              })
      .text("--plan", "FILE", to.plan_file, "Replay the choices of a saved `plan --json`");
  add_threads_flag(command, to);
}

}  // namespace plimsoll
