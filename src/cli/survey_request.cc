#include "cli/survey_request.h"

#include "base/units.h"
#include "cli/setup.h"

namespace plimsoll {

SurveyRequest survey_request(const Arguments& arguments) {
  SurveyRequest survey{.device = detect_device(),
                       .request = arguments.request,
                       .workload = arguments.workload(),
                       .weights = arguments.weights_name,
                       .weight_cache = weight_cache_options(arguments).use,
                       .kv = arguments.kv_name,
                       .min_tps = arguments.min_tps,
                       .probe_again = arguments.probe_again,
                       .engine = chosen_engine(arguments.engine),
                       .insists_on_own_engine = arguments.engine.engine == "plimsoll" ||
                                                arguments.request.draft.is_on() || arguments.request.mode};
  if (arguments.memory) survey.request.budget_bytes = parse_size(*arguments.memory, survey.device.available_bytes);
  // The default workload is only an example, so it shrinks to the context; a depth that was asked for must fit.
  survey.request.needed_context = arguments.depth > 0 ? survey.workload.context() : 0;
  survey.request.wanted_context = survey.workload.context();
  // A survey has one other engine at most, and finding its machines and its program takes a while.
  survey.external = [&arguments, found = std::optional<ExternalRequest>()](ExternalEngine engine,
                                                                           const ModelAddress& address) mutable {
    if (!found) found = external_request(arguments, engine);
    found->model = engine_model(address);
    return *found;
  };
  return survey;
}

}  // namespace plimsoll
