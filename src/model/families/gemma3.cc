#include "model/families/families.h"

namespace plimsoll {

void describe_gemma3(SpecBuilder& builder) {
  builder.settings.refuse("unsupported_architecture", "the architecture " + builder.settings.model_type());
}

}  // namespace plimsoll
