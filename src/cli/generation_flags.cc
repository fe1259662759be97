#include "cli/generation_flags.h"

#include <random>

#include "api/conversation.h"
#include "base/arithmetic.h"
#include "cli/console.h"
#include "cli/draft_flags.h"
#include "cli/input.h"
#include "cli/setup.h"

namespace plimsoll {
namespace {

/// For predicting an answer whose length is not known yet.
constexpr int kTypicalAnswerTokens = 128;
/// What the planner leaves for an answer after a long prompt, if it fits.
constexpr int kRoomForAnswer = 1024;

std::vector<Token> tokens_of_input(const Arguments& arguments, const Model& model) {
  if (arguments.tokens) return parse_tokens(*arguments.tokens);
  std::string text = read_input_text(arguments);
  if (text.empty() && !has_input(arguments)) {
    fail(ErrorKind::kUsage, "empty_prompt",
         "standard input is empty; give a prompt with -p TEXT, or chat in a terminal");
  }
  check_text_length(arguments, model, text);
  if (arguments.raw || (!arguments.system && model.chat_template() == nullptr))
    return model.tokenizer().encode_prompt(text);
  Conversation conversation(model, arguments.system, arguments.thinking);
  conversation.add("user", std::move(text));
  return conversation.prompt(kGiB);
}

}  // namespace

void add_generation_flags(Command& command, Arguments& to) {
  constexpr int kMost = PlanRequest::kLargestContext;
  command.flag("--raw", to.raw, "Continue the text, with no chat template")
      .choice("--think", "on|off", "For templates that have a thinking switch",
              [&to](const std::string& word) { to.thinking = word == "on"; })
      .group("Generation (defaults are the model's own, else as shown)")
      .count("-n,--max-tokens", to.max_tokens, 0, kMost, "The most tokens of an answer (default: until it ends)")
      .number("--temp,--temperature", to.temperature, "Temperature; 0 is greedy (0.7)")
      .count("--top-k", to.top_k, 0, kMost, "Keep the N likeliest tokens; 0 keeps all (40)")
      .number("--top-p", to.top_p, "Keep the likeliest tokens up to this total probability (0.95)")
      .number("--min-p", to.min_p, "Drop tokens below this share of the likeliest one's probability (0)")
      .number("--repeat-penalty", to.repeat_penalty, "Above 1, tokens already seen become less likely (1)")
      .number("--presence-penalty", to.presence_penalty, "Taken from the logit of each token already seen (0)")
      .number("--frequency-penalty", to.frequency_penalty, "The same, for each time that it was seen (0)")
      .count("--repeat-window", to.repeat_window, 0, kMost, "Penalise only the last N tokens; 0 is all (0)")
      .number("--seed", to.seed, "The same seed gives the same answer (random)")
      .option(
          "--stop", "TEXT", "End the answer before this text; may be repeated",
          [&to](const std::string& value) { to.stop_strings.push_back(value); }, Command::Repeats::kAllCount)
      .flag("--ignore-eos", to.ignore_eos, "Go on past the end-of-text token");
  add_unsupported_flag(command, to);
  add_draft_flags(command, to);
}

void check_template_flags(const Arguments& arguments) {
  if ((arguments.raw || arguments.tokens) && (arguments.system || arguments.chat_template_file || arguments.thinking)) {
    fail(
        ErrorKind::kUsage, "usage",
        "--raw and --tokens use no chat template, so --system, --think and --chat-template would do nothing; drop one");
  }
}

GenerateOptions generate_options(const Arguments& arguments, const Model& model) {
  const GenerationDefaults& stated = model.defaults();
  if (!arguments.ignore_unsupported) stated.refuse_unsupported();
  const SamplingOptions defaults = default_sampling(stated);
  GenerateOptions options{
      .max_tokens = arguments.max_tokens,
      .sampling = {arguments.temperature.value_or(defaults.temperature), arguments.top_k.value_or(defaults.top_k),
                   arguments.top_p.value_or(defaults.top_p), arguments.min_p.value_or(defaults.min_p),
                   arguments.repeat_penalty.value_or(defaults.repeat_penalty),
                   arguments.repeat_window.value_or(defaults.repeat_window),
                   arguments.seed.value_or(stated.seed.value_or(std::random_device()())),
                   arguments.presence_penalty.value_or(defaults.presence_penalty),
                   arguments.frequency_penalty.value_or(defaults.frequency_penalty), defaults.bans},
      .stop_strings = arguments.stop_strings.empty() ? stated.stop_strings : arguments.stop_strings,
      .ignore_eos = arguments.ignore_eos};
  options.sampling.validate();
  if (!arguments.json) options.on_text = print_generated;
  return options;
}

std::vector<Token> read_prompt(const Arguments& arguments, const Model& model) {
  std::vector<Token> prompt = tokens_of_input(arguments, model);
  if (prompt.empty()) fail(ErrorKind::kUsage, "empty_prompt", "the prompt has no tokens; give some text");
  check_tokens(*model.spec(), prompt);
  return prompt;
}

PlanRequest request_to_answer(const Arguments& arguments, std::span<const Token> prompt) {
  PlanRequest request = arguments.request;
  request.needed_context = static_cast<int>(prompt.size());
  request.wanted_context = request.needed_context + arguments.max_tokens.value_or(kRoomForAnswer);
  return request;
}

Workload workload_to_answer(const Arguments& arguments, std::span<const Token> prompt) {
  const auto length = static_cast<int>(prompt.size());
  return {length, 0, arguments.max_tokens.value_or(kTypicalAnswerTokens), length};
}

Workload workload_of(const Generation& generation, std::span<const Token> prompt) {
  const GenerateProfile& profile = generation.profile;
  return {static_cast<int>(profile.prefill.tokens), generation.reused_tokens, static_cast<int>(profile.decode.tokens),
          static_cast<int>(prompt.size())};
}

}  // namespace plimsoll
