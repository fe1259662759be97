#pragma once

// Looks up attributes, items and slices of values.

#include <string_view>

#include "jinja/value.h"

namespace plimsoll::jinja {

/// `value.name`: an attribute, else an item, else undefined.
Value get_attribute(const Value& value, std::string_view name);
/// `value[key]`: an item, else an attribute, else undefined.
Value get_item(const Value& value, const Value& key);
/// `value[start:stop:step]`, with none for a part left out.
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

/// Characters `first` up to `last` of a string, which has that many.
std::string_view characters_between(const Value& string, size_t first, size_t last);

}  // namespace plimsoll::jinja
