// Parses the input as a template and renders a conversation with it. Only an Error may come out.
#include <cstdlib>

#include "jinja/template.h"

namespace {

using plimsoll::jinja::Dict;
using plimsoll::jinja::Value;
using plimsoll::jinja::Values;

Value dict_of(std::initializer_list<std::pair<std::string_view, Value>> entries) {
  Value dict = Value::dict();
  for (const auto& [key, value] : entries) dict.as<Dict>().set(key, value);
  return dict;
}

void define_conversation(Dict& variables) {
  const Value arguments =
      dict_of({{"city", Value::string("Zürich")}, {"days", Value::integer(3)}, {"x", Value::real(0.5)}});
  const Value call = dict_of({{"function", dict_of({{"name", Value::string("weather")}, {"arguments", arguments}})}});
  Values messages;
  for (const auto& [role, content] :
       {std::pair{"system", " Be brief.\n"}, {"user", "日本語 😀 ß \x80\xe2\x82"}, {"assistant", "<think>a</think>b"}}) {
    messages.push_back(dict_of({{"role", Value::string(role)}, {"content", Value::string(content)}}));
  }
  messages.back().as<Dict>().set("tool_calls", Value::list({call}));
  variables.set("messages", Value::list(std::move(messages)));
  variables.set("tools", Value::list({call}));
  variables.set("add_generation_prompt", Value::boolean(true));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr plimsoll::jinja::RenderLimits kLimits = {.max_bytes = 256 * plimsoll::kKiB, .max_steps = 100'000};
  try {
    const plimsoll::jinja::Template parsed(std::string(data, data + size));
    if (parsed.render(define_conversation, kLimits).text.size() > kLimits.max_bytes) std::abort();
  } catch (const plimsoll::Error&) {
    return 0;
  }
  return 0;
}
