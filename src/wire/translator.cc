#include "wire/translator.h"

#include <algorithm>
#include <random>

#include "grammar/schema.h"
#include "wire/answer_grammar.h"
#include "wire/control_tokens.h"
#include "wire/json_text.h"
#include "wire/limits.h"
#include "wire/model_reply.h"
#include "wire/prompt.h"
#include "wire/reading.h"

namespace plimsoll::wire {
namespace {

constexpr uint64_t kFixedJobBytes = 4 * kKiB;
constexpr uint64_t kBytesPerStopByte = 16;  // Two copies, the matcher's table, and room for the text that is held back.

ServedModel with_sorted_stops(ServedModel model) {
  std::sort(model.stop_tokens.begin(), model.stop_tokens.end());
  return model;
}

Request read_request(Api api, const Json& body, const ServedModel& model) {
  Request request{.enable_thinking = model.enable_thinking, .sampling = model.sampling};
  request.sampling.seed = model.defaults.seed.value_or(std::random_device()());
  switch (api) {
    case Api::kChat: read_chat(Field(&body), request); break;
    case Api::kCompletions: read_completion(Field(&body), request); break;
    case Api::kResponses: read_response(Field(&body), request); break;
    case Api::kMessages:
    case Api::kCountTokens: read_messages(Field(&body), request); break;
  }
  if (request.reply.stop_strings.empty() && !request.wants_json)
    request.reply.stop_strings = model.defaults.stop_strings;
  if (request.reply.tool_choice == ToolChoice::kNone) request.tools.clear();
  if (request.sampling.top_p == 0) {  // Only the likeliest token is left.
    request.sampling.top_p = 1;
    request.sampling.temperature = 0;
  }
  request.sampling.validate();
  return request;
}

void check_token(Token token, std::string_view parameter, const ServedModel& model) {
  if (static_cast<size_t>(token) < model.vocabulary) return;
  fail(ErrorKind::kUsage, "invalid_value", "`{}` has the token {}, which this model lacks; give ids below {}",
       parameter, token, model.vocabulary);
}

/// Counted from the end, where the pieces are sure to spell the text: a tokenizer may have added to its start.
int tokens_before(std::span<const Token> tokens, size_t last_bytes, const Tokenizer& tokenizer) {
  size_t count = tokens.size();
  for (size_t bytes = 0; count > 0 && (bytes < last_bytes || count == tokens.size());)
    bytes += tokenizer.piece(tokens[--count]).size();
  return static_cast<int>(count);
}

uint64_t held_by(const ReplySetup& setup) {
  uint64_t bytes = kFixedJobBytes + setup.format.tools.held_bytes() + setup.check.held_bytes() +
                   setup.options.client_tools.size() * ClientTool::kMostBytes +
                   setup.options.biases.capacity() * sizeof(setup.options.biases[0]);
  for (const std::string& stop : setup.options.stop_strings) bytes += kBytesPerStopByte * (stop.size() + 16);
  if (setup.grammar) {
    bytes += setup.grammar->nodes.capacity() * sizeof(grammar::Node) +
             setup.grammar->sets.capacity() * sizeof(grammar::ByteSet);
  }
  return bytes;
}

}  // namespace

struct Translator::Parts {
  explicit Parts(ServedModel served)
      : model(with_sorted_stops(std::move(served))),
        traits(model.chat_template ? probe_template(*model.chat_template, model.tokenizer) : TemplateTraits()),
        index(model.vocabulary, [this](Token token) { return piece_in_grammars(token); }) {}

  /// A special token is never just text: it is allowed only if the family's syntax has it.
  std::string_view piece_in_grammars(Token token) const {
    const std::string_view piece = model.tokenizer.piece(token);
    const bool is_foreign = model.tokenizer.is_special(token) && !is_marker(piece, *traits.syntax);
    return is_foreign || std::ranges::binary_search(model.stop_tokens, token) ? std::string_view() : piece;
  }

  AnswerStart encode_prompt(Request& request, Job& job) const {
    if (request.tokens) {
      job.prompt = std::move(*request.tokens);
      return {};
    }
    if (request.text) {
      check_prompt_bytes(request.text->size(), model.context);
      job.prompt = model.tokenizer.encode_prompt(*request.text);
      return {};
    }
    if (!model.chat_template) {
      fail(ErrorKind::kUsage, "no_chat_template",
           "{} has no chat template, so it only continues texts; use /v1/completions, or serve it with --chat-template",
           model.name);
    }
    const Prompt prompt = render_prompt(request, *model.chat_template, traits, model.context);
    job.prompt = encode_chat(prompt.rendered, *model.chat_template, model.tokenizer);
    job.stable_tokens = tokens_before(job.prompt, prompt.rendered.text.size() - prompt.stable_bytes, model.tokenizer);
    return prompt.start;
  }

  ServedModel model;
  TemplateTraits traits;
  grammar::TokenIndex index;
};

Translator::Translator(ServedModel model) : parts_(std::make_unique<const Parts>(std::move(model))) {}
Translator::~Translator() = default;

Job Translator::prepare(Api api, std::string_view body) const {
  const ServedModel& model = parts_->model;
  uint64_t values = most_json_values(model.context);
  const std::shared_ptr<const Json> document = parse_object(body, values);
  Request request = read_request(api, *document, model);

  Job job{.sampling = request.sampling,
          .stream = request.reply.stream && api != Api::kCountTokens,
          .cache_scope = std::move(request.cache_scope)};
  const AnswerStart start = parts_->encode_prompt(request, job);
  const auto length = static_cast<int>(job.prompt.size());
  if (api == Api::kCountTokens) return {.immediate_body = json_object({{"input_tokens", std::to_string(length)}})};
  if (length == 0) fail(ErrorKind::kUsage, "empty_prompt", "the prompt has no tokens; give some text");
  if (length >= model.context) {
    fail(ErrorKind::kDoesNotFit, "context_length_exceeded",
         "prompt is too long: {} tokens > {} maximum in the context of {}; shorten it, or serve with a larger --ctx",
         length, model.context - 1, model.context);
  }
  for (const Token token : job.prompt) check_token(token, "prompt", model);
  for (const auto& [token, bias] : request.reply.biases) check_token(token, "logit_bias", model);
  job.prompt.shrink_to_fit();
  job.left_out_tools = std::move(request.left_out_tools);
  if (!request.reply.max_tokens) request.reply.max_tokens = model.defaults.answer_limit(job.prompt.size());
  job.max_tokens = std::min(request.reply.max_tokens.value_or(model.context), model.context - length);

  const CallSyntax& syntax = *parts_->traits.syntax;
  ReplySetup setup{
      .api = api,
      .options = request.reply,
      .prompt_tokens = length,
      .max_tokens = job.max_tokens,
      .format = {.start = start,
                 .thought = start.kind == AnswerStart::Kind::kPlain ? nullptr : parts_->traits.thought,
                 .calls = request.tools.empty() ? nullptr : &syntax,
                 .tools = ToolTypes(request.tools),
                 .is_json = request.wants_json},
      .check = AnswerCheck(request),
      .grammar = answer_grammar(request, start, parts_->traits),
      .drops_first_space = model.tokenizer.strips_leading_space() && model.tokenizer.is_special(job.prompt.back())};
  job.held_bytes = held_by(setup) + job.prompt.size() * sizeof(Token);
  job.reply = make_reply(std::move(setup), model, parts_->index);
  return job;
}

uint64_t Translator::resident_bytes(size_t vocabulary) {
  return 16 * kKiB + grammar::TokenIndex::resident_bytes(vocabulary);
}

uint64_t Translator::prepare_peak_bytes(uint64_t body_bytes, int context) {
  constexpr uint64_t kBytesPerValue = 200;  // In a tree, while it is built.
  const uint64_t tree = kBytesPerValue * most_json_values(context);
  const uint64_t text = most_prompt_bytes(context);
  const uint64_t parsing = 16 * body_bytes + tree;
  // The document and the request stay through the other three stages.
  const uint64_t kept = 3 * body_bytes + tree;
  const uint64_t rendering =
      5 * body_bytes + 2 * tree + kKiB * most_messages(context) + text + 3 * most_template_bytes(context) / 2;
  const uint64_t spans = sizeof(TextSpan) * text / 2;
  const uint64_t encoding = 3 * text + spans + Tokenizer::encode_peak_bytes(text + kKiB);
  const uint64_t compiling = grammar::SchemaCompiler::kPeakBytes + 4 * body_bytes + sizeof(Token) * context;
  return std::max(parsing, kept + std::max({rendering, encoding, compiling})) +
         AnswerCheck::peak_bytes(body_bytes, context);
}

uint64_t Translator::waiting_job_bytes(uint64_t body_bytes, int context) {
  return kFixedJobBytes + ToolTypes::most_held_bytes() + AnswerCheck::most_held_bytes(body_bytes) +
         kMostTools * ClientTool::kMostBytes + 8 * kMostBiases +
         kBytesPerStopByte * kMostStopStrings * (kLongestStopString + 16) + grammar::Grammar::kMostBytes +
         sizeof(Token) * context;
}

uint64_t Translator::running_job_bytes(size_t vocabulary, int context) {
  // The events of a reply's calls are written after the matcher has gone, in its memory.
  const uint64_t penalty_counts = 48 * std::min<uint64_t>(vocabulary, context);
  return grammar::Matcher::peak_bytes(vocabulary) + most_reply_bytes(context) + penalty_counts + 64 * kKiB;
}

}  // namespace plimsoll::wire
