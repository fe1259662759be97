// `run`: one prompt, or a chat.

#include "api/conversation.h"
#include "api/measuring.h"
#include "cli/channel_printer.h"
#include "cli/chat_input.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/draft_flags.h"
#include "cli/engine_run.h"
#include "cli/generation_flags.h"
#include "cli/input.h"
#include "cli/json_reports.h"
#include "cli/run_recorder.h"
#include "cli/setup.h"
#include "cli/text_reports.h"
#include "os/process_memory.h"
#include "os/signals.h"
#include "os/terminal.h"

namespace plimsoll {
namespace {

/// Generates until Ctrl-C at the latest. Afterwards the plan's prediction is for the lengths that actually ran.
/// `tokenizer` is null if the text is to be printed just as it comes.
Generation answer(Session& session, PlannedRun& run, std::span<const Token> prompt, GenerateOptions options,
                  const Tokenizer* tokenizer) {
  ChannelPrinter channels;
  if (options.on_text && tokenizer != nullptr && ChannelPrinter::suits(prompt, *tokenizer)) {
    options.on_text = [&](std::string_view text) { channels.push(text); };
  }
  const os::InterruptGuard guard;
  options.interrupt = &os::InterruptGuard::pressed();
  Generation generation = session.generate(prompt, options);
  channels.finish();
  run.predict_for(workload_of(generation, prompt));
  return generation;
}

Measured measure(const Session& session, const GenerateProfile& profile) {
  return {session.load_ms(), tokens_per_second(profile.prefill.tokens, profile.prefill_ms),
          tokens_per_second(profile.decode.tokens, profile.decode_ms), os::peak_resident_bytes(),
          os::disk_read_bytes()};
}

void print_ending(const Generation& generation, const PlannedRun& run, const Measured& measured) {
  if (generation.stop_reason == StopReason::kContextFull) {
    print_note(
        fmt::format("the answer stopped at the end of the context of {} tokens\n", run.plan.program.config.context));
  }
  if (generation.draft) print_note(draft_summary(*generation.draft, generation.profile.decode.tokens));
  print_note(disk_summary(generation.profile) + predicted_beside_measured(run.plan, measured));
}

int run_once(const Arguments& arguments) {
  Model model = open_model(arguments);
  const GenerateOptions options = generate_options(arguments, model);
  const std::vector<Token> prompt = read_prompt(arguments, model);
  PlannedRun run =
      plan_here(arguments, model, request_to_answer(arguments, prompt), workload_to_answer(arguments, prompt));
  if (!announce(arguments, model, run)) return kDoesNotFitStatus;

  RunRecorder recorder("run", model, run);
  std::optional<Session> session(std::in_place, model, run, show_loading());
  const Generation generation =
      answer(*session, run, prompt, options, arguments.raw ? nullptr : model.find_tokenizer());
  const Measured measured = measure(*session, generation.profile);
  session.reset();  // The report is built in memory that the layout has given back.
  recorder.keep(run, generation.profile, measured);

  const bool has_text = model.find_tokenizer() != nullptr;
  if (arguments.json) {
    print_generation_json(generation, prompt, options.sampling, has_text, run, measured);
  } else {
    print_result(has_text ? "\n" : token_line(generation.tokens));
  }
  print_ending(generation, run, measured);
  return 0;
}

/// False if the message was refused.
bool chat_turn(const Model& model, Session& session, PlannedRun& run, RunRecorder& recorder, Conversation& conversation,
               std::string message, GenerateOptions& options) {
  conversation.add("user", std::move(message));
  try {
    const uint64_t text_limit = chat_text_limit(run.plan.program.config.context);
    const std::vector<Token> prompt = conversation.prompt(text_limit);
    options.stable_tokens = conversation.stable_tokens(prompt, text_limit);
    Generation generation = answer(session, run, prompt, options, &model.tokenizer());
    ++options.sampling.seed;
    print_result("\n");
    if (generation.reused_tokens > 0) {
      print_note(fmt::format("computed {} tokens, after {} from the cache\n", generation.profile.prefill.tokens,
                             generation.reused_tokens));
    }
    const Measured measured = measure(session, generation.profile);
    recorder.keep(run, generation.profile, measured);
    print_ending(generation, run, measured);
    conversation.add("assistant", std::move(generation.text));
    return true;
  } catch (const Error& error) {
    // A person can try another message, which spares loading the model again. A script needs the exit status.
    const bool can_retry = error.kind() == ErrorKind::kUsage && os::is_terminal(os::Stream::kInput);
    if (error.kind() != ErrorKind::kDoesNotFit && !can_retry) throw;
    conversation.remove_last();
    print_note(fmt::format("plimsoll: {}. The message was not sent; /clear starts a new chat.\n", error.what()));
    return false;
  }
}

int chat(const Arguments& arguments) {
  if (arguments.json || arguments.raw || has_input(arguments)) {
    fail(ErrorKind::kUsage, "usage",
         "a chat cannot have --json, --raw or a prompt; give one prompt with -p, or drop that flag");
  }
  Model model = open_model(arguments);
  GenerateOptions options = generate_options(arguments, model);
  Conversation conversation(model, arguments.system, arguments.thinking);
  PlannedRun run = plan_here(arguments, model, arguments.request, {.prefill_tokens = 128}, TextUse::kChat);
  if (!announce(arguments, model, run)) return kDoesNotFitStatus;
  RunRecorder recorder("run", model, run);
  Session session(model, run, show_loading());

  print_note("Ctrl-C stops an answer. /clear starts again, /exit or Ctrl-D leaves, and a final \\ continues a line.\n");
  bool is_all_answered = true;
  while (std::optional<std::string> message = read_chat_message(chat_text_limit(run.plan.program.config.context))) {
    if (*message == "/exit" || *message == "/quit") break;
    if (*message == "/clear") {
      conversation.clear();
    } else if (!message->empty()) {
      is_all_answered &= chat_turn(model, session, run, recorder, conversation, std::move(*message), options);
    }
  }
  return is_all_answered || os::is_terminal(os::Stream::kInput) ? 0 : kDoesNotFitStatus;
}

int run_command(Arguments arguments) {
  check_template_flags(arguments);
  if (arguments.no_stdin && (arguments.chat || arguments.file == "-")) {
    fail(ErrorKind::kUsage, "usage", "--chat and -f - read standard input; drop that, or --no-stdin");
  }
  arguments.joins_stdin = true;
  if (const auto engine = chosen_engine(arguments.engine)) return run_on_engine(arguments, *engine);
  if (arguments.engine.emit || arguments.engine.host_bandwidth_gbs) {
    fail(ErrorKind::kUsage, "usage",
         "--emit and --host-bandwidth are for a run on another engine; drop them, or add --engine llama.cpp");
  }
  return wants_chat(arguments) ? chat(arguments) : run_once(arguments);
}

}  // namespace

void declare_run_command(CommandLine& line, Arguments& to) {
  Command run = add_command(line, to, "run", "Plan, load and generate; chats when there is no prompt", run_command,
                            "  plimsoll run HuggingFaceTB/SmolLM2-135M-Instruct\n"
                            "  plimsoll run model.gguf -p \"Why is the sky blue?\" --temp 0 --memory 2G\n"
                            "  git diff | plimsoll run model.gguf -p \"Review this\"\n"
                            "  plimsoll run openai-community/gpt2 -p \"Once upon a time\" -n 64 --json");
  add_model(run, to);
  add_input_flags(run, to);
  add_token_flag(run, to);
  add_template_flags(run, to);
  run.flag("--chat", to.chat, "Chat, a line for each message, even if the input is not a terminal");
  run.flag("--no-stdin", to.no_stdin, "Never read standard input, which is otherwise added to -p and -f");
  add_generation_flags(run, to);
  add_planning_flags(run, to);
  add_engine_flags(run, to.engine);
}

}  // namespace plimsoll
