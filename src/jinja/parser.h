#pragma once

#include <string_view>

#include "jinja/syntax.h"

namespace plimsoll::jinja {

/// Fills `syntax`, which keeps no reference to the source.
void parse(std::string_view source, Syntax& syntax);

}  // namespace plimsoll::jinja
