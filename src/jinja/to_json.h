#pragma once

#include "jinja/arguments.h"

namespace plimsoll::jinja {

/// transformers' `tojson(ensure_ascii=False, indent=None, separators=None, sort_keys=False)`: Python's json.dumps.
Value to_json(const Value& value, const Arguments& arguments);

}  // namespace plimsoll::jinja
