#include "plimsoll/c_api.h"

#include <cstdlib>
#include <cstring>

#include "api/json/run_json.h"
#include "base/json.h"
#include "library/boundary.h"
#include "plimsoll/json.h"
#include "plimsoll/model.h"

struct plimsoll_model {
  plimsoll::LoadedModel model;
};

struct plimsoll_stop {
  std::stop_source source;
};

namespace plimsoll {
namespace {

void hand_over(const Document& document, char** result) {
  if (result == nullptr) return;
  *result = ::strdup(dump_json(document, -1).c_str());
  if (*result == nullptr) throw std::bad_alloc();
}

plimsoll_status hand_over_error(const Error& error, char** result) noexcept {
  try {
    hand_over(error_json(error), result);
  } catch (...) {  // There is no memory left; the status still tells.
  }
  return static_cast<plimsoll_status>(error.kind());
}

template <class Call>
plimsoll_status status_of(char** result, const Call& call) noexcept {
  if (result != nullptr) *result = nullptr;
  try {
    as_library([&] { hand_over(call(), result); });
    return PLIMSOLL_OK;
  } catch (const Error& error) {
    return hand_over_error(error, result);
  } catch (...) {
    return PLIMSOLL_FAILED;
  }
}

template <class T>
T* not_null(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorKind::kUsage, "usage", "`{}` is NULL; give one", name);
  return pointer;
}

Json json_argument(const char* text, const char* name) {
  if (text == nullptr) return {};
  try {
    return parse_json(text, name);
  } catch (const Error& error) {
    fail(ErrorKind::kUsage, "bad_json", "{}; give JSON in UTF-8", cause_of(error));
  }
}

std::vector<Message> messages_argument(const char* text) {
  const Json list = json_argument(text, "`messages`");
  if (!list.is_array()) fail(ErrorKind::kUsage, "bad_message", "the messages are not a list; give a list of them");
  std::vector<Message> messages;
  messages.reserve(list.size());
  for (const Json& message : list) {
    const auto has_text = [&](const char* key) { return message.contains(key) && message[key].is_string(); };
    if (message.size() != 2 || !has_text("role") || !has_text("content")) {
      fail(ErrorKind::kUsage, "bad_message", "message {} is {}; give the strings \"role\" and \"content\", and no more",
           messages.size(), printable(dump_json(message, -1)));
    }
    messages.push_back({message["role"].get<std::string>(), message["content"].get<std::string>()});
  }
  return messages;
}

OnText text_callback(plimsoll_on_text on_text, void* user) {
  if (on_text == nullptr) return {};
  return [on_text, user](std::string_view text) { on_text(text.data(), text.size(), user); };
}

std::stop_token token_of_stop(const plimsoll_stop* stop) {
  return stop == nullptr ? std::stop_token() : stop->source.get_token();
}

Document features_document(const TunerFeatures& features) {
  Document document;
  const detail::FieldWriter write(document);
  write("features", features);
  write("vector", features.to_vector());
  write("names", TunerFeatures::names());
  write("arithmetic_intensity", features.arithmetic_intensity());
  write("roofline_tps", features.roofline_tps());
  return document;
}

}  // namespace

// With C linkage, these are the functions that the header declares outside the namespace.
extern "C" {

const char* plimsoll_version() { return version(); }

void plimsoll_free(char* result) { std::free(result); }

plimsoll_status plimsoll_inspect(const char* model, const char* options, char** result) {
  return status_of(result,
                   [&] { return inspect_model(not_null(model, "model"), json_argument(options, "`options`")); });
}

plimsoll_status plimsoll_plan(const char* model, const char* options, char** result) {
  return status_of(result, [&] { return plan_model(not_null(model, "model"), json_argument(options, "`options`")); });
}

plimsoll_status plimsoll_load(const char* model, const char* options, plimsoll_on_progress on_progress, void* user,
                              const plimsoll_stop* stop, plimsoll_model** loaded, char** result) {
  std::unique_ptr<plimsoll_model> made;
  const plimsoll_status status = status_of(result, [&] {
    not_null(loaded, "loaded");
    const OnProgress tell = [&](std::string_view stage, uint64_t done, uint64_t total) {
      if (on_progress != nullptr) on_progress(std::string(stage).c_str(), done, total, user);
    };
    made.reset(new plimsoll_model{
        LoadedModel(not_null(model, "model"), json_argument(options, "`options`"), tell, token_of_stop(stop))});
    return made->model.plan();
  });
  if (loaded != nullptr) *loaded = status == PLIMSOLL_OK ? made.release() : nullptr;
  return status;
}

void plimsoll_unload(plimsoll_model* model) { delete model; }

plimsoll_status plimsoll_generate(plimsoll_model* model, const char* prompt, const char* options,
                                  plimsoll_on_text on_text, void* user, const plimsoll_stop* stop, char** result) {
  return status_of(result, [&] {
    LoadedModel& loaded = not_null(model, "model")->model;
    const Options parsed = json_argument(options, "`options`");
    return loaded.generate(not_null(prompt, "prompt"), parsed, text_callback(on_text, user), token_of_stop(stop))
        .report;
  });
}

plimsoll_status plimsoll_chat(plimsoll_model* model, const char* messages, const char* options,
                              plimsoll_on_text on_text, void* user, const plimsoll_stop* stop, char** result) {
  return status_of(result, [&] {
    LoadedModel& loaded = not_null(model, "model")->model;
    const Options parsed = json_argument(options, "`options`");
    return loaded.chat(messages_argument(messages), parsed, text_callback(on_text, user), token_of_stop(stop)).report;
  });
}

plimsoll_stop* plimsoll_stop_new() {
  try {
    return new plimsoll_stop;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void plimsoll_stop_request(plimsoll_stop* stop) {
  if (stop != nullptr) stop->source.request_stop();
}

void plimsoll_stop_free(plimsoll_stop* stop) { delete stop; }

plimsoll_status plimsoll_detect_precision(char** result) {
  return status_of(result, [] { return Document(PrecisionCapabilities::detect()); });
}

plimsoll_status plimsoll_tuner_features(const char* features, char** result) {
  return status_of(result, [&] {
    return features_document(json_argument(not_null(features, "features"), "`features`").get<TunerFeatures>());
  });
}

}  // extern "C"
}  // namespace plimsoll
