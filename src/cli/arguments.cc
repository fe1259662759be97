#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <charconv>

#include "base/fail.h"
#include "base/units.h"
#include "cli/console.h"

namespace plimsoll {
namespace {

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

template <class Number>
Number parse_number(const std::string& text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(ErrorKind::kUsage, "bad_value", "\"{}\" cannot be read; write a number such as {}", printable(text),
         std::is_integral_v<Number> ? "42" : "0.7");
  }
  return value;
}

/// Declares one command's flags. Each is taken as text and parsed by us, so that every error has the same form.
class Command {
 public:
  Command(CLI::App& app, Arguments& arguments, const char* name, const char* description,
          int (*command)(const Arguments&), const char* examples)
      : app_(*app.add_subcommand(name, description)), to_(arguments) {
    app_.footer(std::string("Examples:\n") + examples);
    app_.callback([&arguments, command] { arguments.command = command; });
    flag("--json", to_.json, "Print one JSON document");
  }

  Command& model(bool required = true) {
    app_.add_option("MODEL", to_.model,
                    "A .gguf file, a folder of safetensors, owner/name[:QUANT] on the hub, or a URL")
        ->required(required)
        ->type_name("");
    return *this;
  }

  Command& flag(const char* names, bool& target, const char* help) {
    app_.add_flag(names, target, help)->group(group_);
    return *this;
  }

  CLI::Option* option(const char* names, const char* kind, const char* help,
                      const std::function<void(const std::string&)>& set) {
    const auto set_each = [=](const CLI::results_t& values) {
      try {
        for (const std::string& value : values) set(value);
      } catch (const Error& error) {
        const std::string_view all = names;
        fail(ErrorKind::kUsage, error.code(), "{}: {}", all.substr(0, all.find(',')), error.what());
      }
      return true;
    };
    return app_.add_option(names, set_each, help)->type_name(kind)->group(group_)->take_last();
  }

  Command& text(const char* names, const char* kind, std::optional<std::string>& target, const char* help) {
    option(names, kind, help, [&target](const std::string& value) { target = value; });
    return *this;
  }

  template <class Target>
  Command& count(const char* names, Target& target, int least, int most, const char* help) {
    option(names, "N", help, [&target, least, most](const std::string& value) {
      const uint64_t number = parse_count(value);
      if (std::cmp_less(number, least) || std::cmp_greater(number, most)) {
        fail(ErrorKind::kUsage, "bad_value", "{} is out of range; give {} to {}", number, least, most);
      }
      target = static_cast<int>(number);
    });
    return *this;
  }

  template <class Number>
  Command& number(const char* names, std::optional<Number>& target, const char* help) {
    option(names, std::is_integral_v<Number> ? "N" : "X", help,
           [&target](const std::string& value) { target = parse_number<Number>(value); });
    return *this;
  }

  Command& input() {
    return text("-p,--prompt", "TEXT", to_.prompt, "The text")
        .text("-f,--file", "FILE", to_.file, "The text, from a file (- is standard input)");
  }
  Command& token_input() { return text("--tokens", "1,2,3", to_.tokens, "Token ids instead of a text"); }
  Command& template_file() {
    return text("--chat-template", "FILE", to_.chat_template_file,
                "A Jinja template to use instead of the model's own");
  }
  Command& threads() {
    return count("--threads,-t", to_.request.threads, 1, PlanRequest::kMostThreads,
                 "Default: one for each usable core");
  }

  Command& workload() {
    return count("-p", to_.prefill_tokens, 0, kMostTokens, "Tokens of prefill; 0 skips it (default 512)")
        .count("-n", to_.decode_tokens, 0, kMostTokens, "Tokens of decode; 0 skips it (default 128)")
        .count("-d", to_.depth, 0, kMostTokens, "Tokens of context before each (default 0)");
  }

  Command& generation() {
    Arguments& to = to_;
    text("--system", "TEXT", to.system, "The system message");
    flag("--raw", to.raw, "Continue the text, with no chat template");
    flag("--chat", to.chat, "Chat, a line for each message, even if the input is not a terminal");
    option("--think", "on|off", "For templates that have a thinking switch", [&to](const std::string& value) {
      if (value != "on" && value != "off")
        fail(ErrorKind::kUsage, "bad_value", "\"{}\" is unknown; give on or off", printable(value));
      to.thinking = value == "on";
    });
    group_ = "Generation (defaults are the model's own, else as shown)";
    count("-n,--max-tokens", to.max_tokens, 0, kMostTokens, "The most tokens of an answer (default: until it ends)");
    number("--temp", to.temperature, "Temperature; 0 is greedy (0.7)");
    count("--top-k", to.top_k, 0, kMostTokens, "Keep the N likeliest tokens; 0 keeps all (40)");
    number("--top-p", to.top_p, "Keep the likeliest tokens up to this total probability (0.95)");
    number("--min-p", to.min_p, "Drop tokens below this share of the likeliest one's probability (0)");
    number("--repeat-penalty", to.repeat_penalty, "Above 1, tokens already seen become less likely (1)");
    count("--repeat-window", to.repeat_window, 0, kMostTokens, "Penalise only the last N tokens; 0 is all (0)");
    number("--seed", to.seed, "The same seed gives the same answer (random)");
    option("--stop", "TEXT", "End the answer before this text; may be repeated", [&to](const std::string& value) {
      to.stop_strings.push_back(value);
    })->take_all();
    return flag("--ignore-eos", to.ignore_eos, "Go on past the end-of-text token");
  }

  Command& planning() {
    Arguments& to = to_;
    group_ = "Planning";
    text("--memory", "SIZE", to.memory,
         "The whole process's budget: 4G, 800M, 80% (default: what is available, less a reserve)");
    count("--ctx,-c", to.request.context, 1, kMostTokens, "Tokens of context for each sequence, such as 4096 or 32k");
    count("--parallel", to.request.parallel, 1, PlanRequest::kMostSequences, "Sequences to keep room for (default 1)");
    threads();
    option(
        "--weights", "auto|stored", "The weights' precision; both keep the file's own", [](const std::string& value) {
          if (lower_case(value) == "auto" || lower_case(value) == "stored") return;
          fail(ErrorKind::kUsage, "bad_value",
               "\"{}\" is not available; give auto or stored, and choose a GGUF file of that type", printable(value));
        });
    option("--kv", "auto|f16|f32", "The attention cache's precision (auto is f16)", [&to](const std::string& value) {
      const std::string name = lower_case(value);
      if (name != "auto" && name != "f16" && name != "f32") {
        fail(ErrorKind::kUsage, "bad_value", "\"{}\" is not available; give auto, f16 or f32", printable(value));
      }
      to.request.kv = name == "auto" ? std::nullopt : std::optional(name == "f32" ? KvType::kF32 : KvType::kF16);
    });
    return *this;
  }

  Command& probe_again() {
    return flag("--probe", to_.probe_again, "Measure this machine again, and keep the new rates");
  }

 private:
  static constexpr int kMostTokens = PlanRequest::kLargestContext;

  CLI::App& app_;
  Arguments& to_;
  const char* group_ = "Options";
};

void declare_commands(CLI::App& app, Arguments& to) {
  Command(app, to, "run", "Plan, load and generate; chats when there is no prompt", run_command,
          "  plimsoll run HuggingFaceTB/SmolLM2-135M-Instruct\n"
          "  plimsoll run model.gguf -p \"Why is the sky blue?\" --temp 0 --memory 2G\n"
          "  plimsoll run openai-community/gpt2 -p \"Once upon a time\" -n 64 --json")
      .model()
      .input()
      .token_input()
      .template_file()
      .generation()
      .planning();
  Command(app, to, "plan", "Say what fits, how fast, and why; loads no weights", plan_command,
          "  plimsoll plan HuggingFaceTB/SmolLM2-135M-Instruct\n"
          "  plimsoll plan model.gguf --memory 4G --ctx 32k -d 16k")
      .model()
      .workload()
      .probe_again()
      .planning();
  Command(app, to, "inspect", "Show a model's sizes, from its headers alone", inspect_command,
          "  plimsoll inspect model.gguf\n  plimsoll inspect openai-community/gpt2 --json")
      .model();
  Command(app, to, "device", "Show this machine's memory, cores and bandwidth", device_command,
          "  plimsoll device\n  plimsoll device --probe --json")
      .probe_again()
      .threads();
  Command(app, to, "bench", "Time prefill and decode, beside the prediction", bench_command,
          "  plimsoll bench model.gguf\n  plimsoll bench model.gguf -p 0 -n 64 -d 4096 -r 5")
      .model()
      .workload()
      .count("-r", to.repetitions, 1, 1000, "Repetitions (default 3)")
      .probe_again()
      .planning();
  Command(app, to, "score", "Give the log-probabilities and perplexity of a text", score_command,
          "  plimsoll score model.gguf -f essay.txt\n  plimsoll score model.gguf --tokens 1,2,3 --logits out.npy")
      .model()
      .input()
      .token_input()
      .text("--logits", "OUT.npy", to.logits_file, "Save the logits: float32, tokens by vocabulary")
      .planning();
  Command(app, to, "tokenize", "Give a text's token ids, adding no special token", tokenize_command,
          "  plimsoll tokenize openai-community/gpt2 -p \"Hello world\"\n  plimsoll tokenize model.gguf -f essay.txt "
          "--json")
      .model()
      .input();
  Command(app, to, "template", "Show the text that a chat template makes", template_command,
          "  plimsoll template model.gguf -p \"Hello\"\n  plimsoll template --chat-template mine.jinja --variables "
          "chat.json")
      .model(false)
      .input()
      .text("--system", "TEXT", to.system, "The system message")
      .template_file()
      .text("--variables", "FILE", to.variables_file,
            "A JSON object with messages, tools and switches, instead of a text");
}

}  // namespace

Arguments parse_arguments(int argc, const char* const* argv) {
  Arguments arguments;
  CLI::App app("Plimsoll runs language models on this machine, and says first how much memory and time they will take.",
               "plimsoll");
  app.set_version_flag("--version", "plimsoll " PLIMSOLL_VERSION);
  app.require_subcommand(0, 1);
  declare_commands(app, arguments);
  app.footer(
      "Examples:\n"
      "  plimsoll run HuggingFaceTB/SmolLM2-135M-Instruct\n"
      "  plimsoll plan model.gguf --memory 4G\n"
      "  plimsoll run --help");
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForVersion& version) {
    print_result(std::string(version.what()) + "\n");
    return {};
  } catch (const CLI::Success&) {
    print_result(app.help());
    return {};
  } catch (const CLI::ParseError& error) {
    const std::string command = app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ";
    fail(ErrorKind::kUsage, "usage", "{}; see `plimsoll {}--help`", error.what(), command);
  }
  if (arguments.command == nullptr) {
    if (argc == 1) print_note(app.help());
    fail(ErrorKind::kUsage, "usage", "no command was given; try `plimsoll run MODEL`");
  }
  return arguments;
}

}  // namespace plimsoll
