#include "cli/flags.h"

namespace plimsoll {

Command add_command(CommandLine& line, Arguments& to, const char* name, const char* description, RunCommand run,
                    const char* examples) {
  return line.add(name, description, examples, [&to, run = std::move(run)] { to.command = run; })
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
      .text("--chat-template", "FILE", to.chat_template_file, "A Jinja template to use instead of the model's own");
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
      .count("--parallel", to.request.parallel, 1, PlanRequest::kMostSequences,
             "Sequences to keep room for (default 1)")
      .choice("--weights", "auto|stored", "The weights' precision; both keep the file's own", [](const std::string&) {})
      .choice("--kv", "auto|f16|f32", "The attention cache's precision (auto is f16)", [&to](const std::string& name) {
        to.request.kv = name == "auto" ? std::nullopt : std::optional(name == "f32" ? KvType::kF32 : KvType::kF16);
      });
  add_threads_flag(command, to);
}

}  // namespace plimsoll
