#include "model/families/families.h"

namespace plimsoll {

void describe_lfm2(SpecBuilder& builder) {
  builder.settings.refuse("unsupported_architecture", "the architecture " + builder.settings.model_type());
}

}  // namespace plimsoll
