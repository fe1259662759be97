#include "protocol/request_parser.h"

#include "base/fail.h"
#include "grammar/schema.h"
#include "protocol/reading.h"

namespace plimsoll::protocol {
namespace {

void read_request(Api api, const Field& body, Request& request) {
  switch (api) {
    case Api::kChat: read_chat(body, request); break;
    case Api::kCompletions: read_completion(body, request); break;
    case Api::kResponses: read_response(body, request); break;
    case Api::kMessages:
    case Api::kCountTokens: read_messages(body, request); break;
  }
  if (request.sampling.top_p == 0) {  // Only the likeliest token is left.
    request.sampling.top_p = 1;
    request.sampling.temperature = 0;
  }
  request.sampling.validate();
}

/// To a client, a faulty template is one that refuses its messages.
chat::Job encode_for_client(Request& request, const RequestParser& parser) {
  const auto& [model, model_id, context, enable_thinking] = parser;
  if (!request.tokens && !request.text && !model.chat_template()) {
    fail(ErrorKind::kUsage, "no_chat_template",
         "{} has no chat template, so it only continues texts; use /v1/completions, or serve it with --chat-template",
         model_id);
  }
  try {
    return chat::encode_prompt(request, model, chat::PromptLimits::for_context(context));
  } catch (const Error& error) {
    if (error.code() != "bad_template" && error.code() != "template_raised") throw;
    fail(ErrorKind::kUsage, "template_refused", "{}; change the messages, or serve with another --chat-template",
         cause_of(error));
  }
}

}  // namespace

ParsedRequest RequestParser::parse(Api api, std::string_view body, std::string_view client) const {
  uint64_t values = chat::most_json_values(context);
  const std::shared_ptr<const Json> document = chat::parse_object(body, values);
  Request request{.enable_thinking = enable_thinking, .sampling = chat::sampling_of(model.defaults())};
  read_request(api, Field(document.get()), request);
  request.cache_scope.insert(0, client);
  chat::Job job = encode_for_client(request, *this);
  const auto length = static_cast<int>(job.prompt.size());
  if (api == Api::kCountTokens) return {.immediate_body = json_object({{"input_tokens", std::to_string(length)}})};
  if (length >= context) {
    fail(ErrorKind::kDoesNotFit, "context_length_exceeded",
         "prompt is too long: {} tokens > {} maximum in the context of {}; shorten it, or serve with a larger --ctx",
         length, context - 1, context);
  }
  chat::add_reply_rules(job, request, model);
  return {.reply = std::make_unique<HttpReply>(api, std::move(job), model, model_id, context),
          .left_out_tools = std::move(request.left_out_tools)};
}

uint64_t RequestParser::peak_bytes(uint64_t body_bytes, int context) {
  const auto limits = chat::PromptLimits::for_context(context);
  const uint64_t tree = chat::kBytesPerJsonValue * limits.json_values;
  const uint64_t text = limits.text_bytes;
  const uint64_t parsing = 16 * body_bytes + tree;
  // The document and the request stay through the other three stages.
  const uint64_t kept = 3 * body_bytes + tree;
  const uint64_t rendering = 5 * body_bytes + 2 * tree + kKiB * limits.messages + text + 3 * limits.template_bytes / 2;
  const uint64_t spans = sizeof(TextSpan) * text / 2;
  const uint64_t encoding = 3 * text + spans + Tokenizer::encode_peak_bytes(text + kKiB);
  const uint64_t compiling = grammar::SchemaCompiler::kPeakBytes + 4 * body_bytes + sizeof(Token) * context;
  return std::max(parsing, kept + std::max({rendering, encoding, compiling})) + chat::AnswerCheck::peak_bytes();
}

}  // namespace plimsoll::protocol
