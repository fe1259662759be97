#include "wire/writer.h"

#include <fmt/format.h>

#include <ctime>

#include "wire/json_text.h"

namespace plimsoll::wire {
namespace {

std::string likelihood_json(const Likelihood& likelihood, std::string_view top) {
  std::string bytes;
  for (const char byte : likelihood.piece) append_item(bytes, std::to_string(static_cast<unsigned char>(byte)));
  return json_object({{"token", json_string_of_bytes(likelihood.piece)},
                      {"logprob", fmt::format("{}", likelihood.logprob)},
                      {"bytes", json_list(bytes)},
                      {"top_logprobs", top}});
}

}  // namespace

Writer::Writer(const Heading& heading) : heading_(heading), created_(std::to_string(std::time(nullptr))) {}

void Writer::abort(int status, std::string_view code, std::string_view message) {
  std::string body = error_body(heading_.api, status, code, message);
  if (streams()) return append_event(out_, heading_.api == Api::kMessages ? "error" : "", body);
  out_ = std::move(body);
}

void append_logprobs(std::string& items, std::span<const TokenLogprobs> logprobs) {
  for (const TokenLogprobs& token : logprobs) {
    std::string top;
    for (const Likelihood& other : token.top) append_item(top, likelihood_json(other, ""));
    append_item(items, likelihood_json(token.chosen, json_list(top)));
  }
}

std::string completion_usage(const Heading& heading, const Summary& summary) {
  return json_object(
      {{"prompt_tokens", std::to_string(heading.prompt_tokens)},
       {"completion_tokens", std::to_string(summary.output_tokens)},
       {"total_tokens", std::to_string(heading.prompt_tokens + summary.output_tokens)},
       {"prompt_tokens_details", json_object({{"cached_tokens", std::to_string(summary.cached_tokens)}})},
       {"completion_tokens_details", json_object({{"reasoning_tokens", std::to_string(summary.reasoning_tokens)}})}});
}

std::string finish_reason(const Summary& summary) {
  if (summary.ending == Ending::kToolCalls) return json_string("tool_calls");
  return json_string(summary.was_cut() ? "length" : "stop");
}

}  // namespace plimsoll::wire
