#include "api/launch/engine_template.h"

#include <nlohmann/json.hpp>

#include "base/arithmetic.h"
#include "chat/chat_template.h"
#include "chat/template_sources.h"
#include "plimsoll/error.h"

namespace plimsoll {

void describe_chat_template(const Checkpoint& checkpoint, EngineModel& model) {
  try {
    const TemplateSources sources = read_template_sources(checkpoint);
    model.chat_template = sources.with_tools.value_or(sources.usual.value_or(""));
    const Json greeting = {{"messages", Json::array({{{"role", "user"}, {"content", "Hello"}}})},
                           {"add_generation_prompt", true}};
    if (const std::optional<ChatTemplate> usual = ChatTemplate::load(checkpoint))
      model.first_prompt = usual->render(greeting, 16 * kMiB);
  } catch (const Error& error) {  // The engine has its own Jinja, and reports a template that is truly faulty.
    if (error.kind() == ErrorKind::kFailed) throw;
  }
}

}  // namespace plimsoll
