#pragma once

#include "jinja/arguments.h"
#include "jinja/value.h"

namespace plimsoll::jinja {

/// Python's `pattern % operand`.
Value format_percent(const Value& pattern, const Value& operand);
/// Python's `pattern.format(...)`.
Value format_braces(const Value& pattern, const Arguments& arguments);

}  // namespace plimsoll::jinja
