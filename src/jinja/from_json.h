#pragma once

// Converts JSON into a template's values.

#include "base/json.h"
#include "jinja/value.h"

namespace plimsoll::jinja {

/// Copies JSON into the current render.
Value from_json(const Json& json);
/// Sets a variable for each member of a JSON object.
void define_members(const Json& object, Dict& variables);

}  // namespace plimsoll::jinja
