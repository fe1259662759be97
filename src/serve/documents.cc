#include "serve/documents.h"

#include <fmt/chrono.h>

#include "api/json/run_json.h"
#include "base/json.h"
#include "plimsoll/json.h"

namespace plimsoll::serve {
namespace {

Json card_json(const ModelCard& card) {
  const std::string date = fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(card.started_at));
  return {{"id", card.id},
          {"object", "model"},
          {"created", card.started_at},
          {"owned_by", "plimsoll"},
          {"type", "model"},
          {"display_name", card.id},
          {"created_at", date},
          {"context_length", card.context},
          {"max_model_len", card.context},  // vLLM's name, which many clients look for.
          {"has_chat_template", card.can_chat}};
}

}  // namespace

std::string model_document(const ModelCard& card) { return dump_json(card_json(card), -1); }

std::string model_list_document(const ModelCard& card) {
  const Json list = {{"object", "list"},
                     {"data", Json::array({card_json(card)})},
                     {"has_more", false},
                     {"first_id", card.id},
                     {"last_id", card.id}};
  return dump_json(list, -1);
}

std::string timings_document(const TaskUsage& usage, double queue_ms, double first_token_ms) {
  Json timings = usage.profile();
  if (usage.draft) timings["draft"] = draft_json(usage.draft);
  timings["queue_ms"] = queue_ms;
  timings["first_token_ms"] = first_token_ms;
  return dump_json(timings, -1);
}

std::string_view page_document() {
  static constexpr char kPage[] =
#include "embedded/page.html.inc"
      ;
  return {kPage, sizeof kPage - 1};
}

}  // namespace plimsoll::serve
