// OpenAI's /v1/chat/completions.

#include "wire/json_text.h"
#include "wire/limits.h"
#include "wire/reading.h"
#include "wire/writer.h"

namespace plimsoll::wire {
namespace {

Message read_chat_message(const Field& item) {
  refuse_unless_blank(item, {"function_call", "audio"}, "send text and `tool_calls`");
  Message message{read_role(item["role"]), read_text_parts(item["content"])};
  if (message.role != Role::kAssistant) {
    if (!item["content"]) item["content"].invalid("text, or a list of parts");
    message.call_id = item["tool_call_id"].text_or_empty();
    return message;
  }
  message.reasoning = item.either("reasoning_content", "reasoning").text_or_empty();
  item["tool_calls"].each_item([&](const Field& call) {
    const Field name = call["function"]["name"];
    const Field arguments = call["function"]["arguments"];
    message.calls.push_back(
        {call["id"].text_or_empty(), name.text(), arguments.is_text() ? arguments.text() : arguments.dump()});
  });
  return message;
}

class ChatWriter : public Writer {
 public:
  using Writer::Writer;

  void begin() override {
    if (streams()) send_delta({{"role", "\"assistant\""}, {"content", "\"\""}});
  }

  void reasoning(std::string_view text) override {
    if (streams()) return send_delta({{"reasoning_content", json_string(text)}});
    reasoning_ += text;
  }

  void text(std::string_view text, std::span<const TokenLogprobs> logprobs) override {
    append_logprobs(logprobs_, logprobs);
    if (streams()) return send_delta({{"content", json_string(text)}});
    text_ += text;
  }

  void begin_call(std::string_view name) override {
    call_ = {.id = new_id("call_"), .name = std::string(name)};
    if (streams()) send_delta({{"tool_calls", json_list(call_json())}});
  }

  void call_arguments(std::string_view json) override {
    if (!streams()) {
      call_.arguments += json;
    } else if (!json.empty()) {
      const std::string more = json_object(
          {{"index", std::to_string(call_count_)}, {"function", json_object({{"arguments", json_string(json)}})}});
      send_delta({{"tool_calls", json_list(more)}});
    }
  }

  void end_call() override {
    if (!streams()) append_item(calls_, call_json());
    call_ = {};
    ++call_count_;
  }

  void finish(const Summary& summary) override {
    const std::string usage = completion_usage(heading_, summary);
    if (!streams()) {
      const std::string message =
          json_object({{"role", "\"assistant\""},
                       {"content", text_.empty() && !calls_.empty() ? "null" : json_string(text_)},
                       {"refusal", "null"},
                       {"reasoning_content", reasoning_.empty() ? "" : json_string(reasoning_)},
                       {"tool_calls", calls_.empty() ? "" : json_list(calls_)}});
      out_ = envelope(choice("message", message, finish_reason(summary)), usage, summary.timings);
      return;
    }
    append_event(out_, "", envelope(choice("delta", "{}", finish_reason(summary)), "", summary.timings));
    if (heading_.options.stream_usage) append_event(out_, "", envelope("", usage, summary.timings));
    append_event(out_, "", "[DONE]");
  }

 private:
  std::string call_json() const {
    return json_object(
        {{"index", streams() ? std::to_string(call_count_) : ""},
         {"id", json_string(call_.id)},
         {"type", "\"function\""},
         {"function", json_object({{"name", json_string(call_.name)}, {"arguments", json_string(call_.arguments)}})}});
  }

  /// Takes the log-probabilities that have gathered.
  std::string choice(std::string_view key, std::string_view value, std::string_view reason) {
    const bool has_logprobs = streams() ? !logprobs_.empty() : heading_.options.top_logprobs.has_value();
    const std::string logprobs =
        has_logprobs ? json_object({{"content", json_list(std::exchange(logprobs_, {}))}, {"refusal", "null"}})
                     : "null";
    return json_object({{"index", "0"}, {key, value}, {"logprobs", logprobs}, {"finish_reason", reason}});
  }

  std::string envelope(std::string_view choices, std::string_view usage, std::string_view timings) const {
    return json_object({{"id", id_},
                        {"object", streams() ? "\"chat.completion.chunk\"" : "\"chat.completion\""},
                        {"created", created_},
                        {"model", json_string_of_bytes(heading_.model)},
                        {"choices", json_list(choices)},
                        {"usage", usage},
                        {"timings", timings}});
  }

  void send_delta(Members delta) {
    append_event(out_, "", envelope(choice("delta", json_object(delta), "null"), "", ""));
  }

  std::string id_ = json_string(new_id("chatcmpl-"));
  std::string reasoning_;
  std::string text_;
  std::string logprobs_;
  std::string calls_;
  ToolCall call_;
  int call_count_ = 0;
};

}  // namespace

void read_chat(const Field& body, Request& request) {
  refuse_unless_blank(body, {"functions", "function_call"}, "use `tools` and `tool_choice`");
  refuse_unless_blank(body, {"audio", "continue_final_message"}, "leave it out");
  if (body["web_search_options"]) body["web_search_options"].unsupported("offer a search as one of `tools`");
  body["modalities"].each_item([](const Field& modality) {
    if (modality.text() != "text") modality.unsupported("ask only for text");
  });
  read_effort(body["reasoning_effort"], request);
  read_common(body, request);
  read_openai_tools(body, request);
  read_openai_format(body["response_format"], request);
  read_stop_strings(body["stop"], request);
  request.reply.max_tokens = read_max_tokens(body.either("max_completion_tokens", "max_tokens"));
  const int top_logprobs = body["top_logprobs"].integer(0, kMostTopLogprobs).value_or(0);
  if (body["logprobs"].flag().value_or(top_logprobs > 0)) request.reply.top_logprobs = top_logprobs;
  body["messages"].each_item([&](const Field& item) { request.messages.push_back(read_chat_message(item)); });
  if (request.messages.empty()) body["messages"].invalid("at least one message");
}

std::unique_ptr<Writer> make_chat_writer(const Heading& heading) { return std::make_unique<ChatWriter>(heading); }

}  // namespace plimsoll::wire
