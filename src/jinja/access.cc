#include "jinja/access.h"

#include <algorithm>

#include "jinja/builtins.h"
#include "jinja/operators.h"
#include "jinja/text.h"
#include "jinja/traced_text.h"

namespace plimsoll::jinja {
namespace {

bool is_indexable(const Value& value) {
  return value.is_list_or_tuple() || value.is(Kind::kString) || value.is(Kind::kRange);
}

Value item_at(const Value& value, int64_t index) {
  const auto size = static_cast<int64_t>(value.length());
  if (index < -size || index >= size) return {};
  if (index < 0) index += size;
  if (value.is(Kind::kRange)) return Value::integer(value.as<Range>().at(index));
  if (value.is(Kind::kString)) {
    return substring(value, characters_between(value, index, index + 1)).with_markup(value.is_markup());
  }
  return value.items()[index];
}

struct Slice {
  int64_t start;
  int64_t stop;
  int64_t step;
  int64_t count;
};

Slice resolve_slice(int64_t size, const Value& start, const Value& stop, const Value& step_or_none) {
  const int64_t step = step_or_none.is(Kind::kNone) ? 1 : std::clamp(step_or_none.to_int(), -size - 1, size + 1);
  if (step == 0) reject("a slice's step cannot be zero");
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = size + lowest;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Kind::kNone)) return fallback;
    return std::clamp(bound.to_int() + (bound.to_int() < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = resolve(start, step > 0 ? lowest : highest);
  const int64_t last = resolve(stop, step > 0 ? highest : lowest);
  const int64_t span = step > 0 ? last - first : first - last;
  return {first, last, step, span > 0 ? (span - 1) / std::abs(step) + 1 : 0};
}

Value slice_string(const Value& string, const Slice& slice) {
  if (slice.count == 0) return Value::string("");
  if (slice.step == 1) return substring(string, characters_between(string, slice.start, slice.stop));
  const bool forward = slice.step > 0;
  std::string_view rest = forward ? characters_between(string, slice.start, slice.stop)
                                  : characters_between(string, slice.stop + 1, slice.start + 1);
  TracedText text;
  for (int64_t i = 0; !rest.empty(); ++i) {
    const std::string_view character = forward ? first_character(rest) : last_character(rest);
    rest = rest.substr(forward ? character.size() : 0, rest.size() - character.size());
    if (i % slice.step == 0) text.append(string, character);
  }
  return Value::adopt(std::move(text));
}

}  // namespace

std::string_view characters_between(const Value& string, size_t first, size_t last) {
  std::string_view text = string.text();
  if (string.length() == text.size()) return text.substr(first, last - first);
  text.remove_prefix(character_offset(text, first));
  return last == string.length() ? text : text.substr(0, character_offset(text, last - first));
}

Value get_attribute(const Value& value, std::string_view name) {
  value.require_defined();
  if (std::optional<Value> attribute = find_attribute(value, name)) return std::move(*attribute);
  const Value* item = value.is(Kind::kDict) ? value.as<Dict>().find(name) : nullptr;
  return item != nullptr ? *item : Value::undefined(name);
}

Value get_item(const Value& value, const Value& key) {
  value.require_defined();
  if (is_indexable(value) && key.is_integral()) return item_at(value, key.to_int());
  if (value.is(Kind::kDict) && !key.is(Kind::kList) && !key.is(Kind::kDict)) {
    if (const Value* item = value.as<Dict>().find(key)) return *item;
  }
  if (!key.is(Kind::kString)) return {};
  return find_attribute(value, key.text()).value_or(Value::undefined(key.text()));
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexable(value)) value.reject_as("something to slice");
  const Slice slice = resolve_slice(static_cast<int64_t>(value.length()), start, stop, step);
  if (value.is(Kind::kString)) return slice_string(value, slice).with_markup(value.is_markup());
  if (value.is(Kind::kRange)) {
    const auto& range = value.as<Range>();
    const auto at = [&](int64_t index) { return add(range.start, multiply(index, range.step)); };
    return Range::make(at(slice.start), at(slice.stop), multiply(range.step, slice.step));
  }
  spend(slice.count / 2);
  Values items;
  items.reserve(slice.count);
  for (int64_t i = 0; i < slice.count; ++i) items.push_back(value.items()[slice.start + i * slice.step]);
  return Value::list(std::move(items), value.kind());
}

}  // namespace plimsoll::jinja
