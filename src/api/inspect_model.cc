#include "api/inspect_model.h"

#include "api/weights/weight_names.h"

namespace plimsoll {

InspectResult inspect_sizes(const RunOptions& options) {
  constexpr int kIfUnstated = 4096;
  Inspection inspection =
      inspect(ModelLocation(options.model, options.progress.on_download).open_headers(Weights::kOptional),
              names_a_precision(options.weights_name) ? options.weights_name : "");
  const int trained = inspection.model_sizes.has_value() ? inspection.model_sizes.value().trained_context : 0;
  const uint64_t context = options.request.context.value_or(trained > 0 ? trained : kIfUnstated);
  return {std::move(inspection), context};
}

}  // namespace plimsoll
