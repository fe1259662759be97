// The filters on lists, dicts and other things that can be iterated.
#include <algorithm>

#include "base/strings.h"
#include "jinja/access.h"
#include "jinja/builtins.h"
#include "jinja/numbers.h"
#include "jinja/operators.h"
#include "jinja/repr.h"
#include "jinja/text.h"

namespace plimsoll::jinja {
namespace {

Value generator(Values items) { return Value::list(std::move(items), Kind::kGenerator); }

/// Follows an `attribute` argument such as "function.name" or "parts.0". None stands for the item itself.
Value follow(Value item, const Value& path, const Value& fallback = Value::none()) {
  const auto step = [&](const Value& key) {
    item = get_item(item, key);
    if (item.is(Kind::kUndefined) && !fallback.is(Kind::kNone)) item = fallback;
  };
  if (!path.is(Kind::kString)) {
    if (!path.is(Kind::kNone)) step(path);
    return item;
  }
  const std::string_view text = path.text();
  spend_on_text(text);
  for (size_t start = 0; start <= text.size();) {
    const std::string_view part = text.substr(start, text.find('.', start) - start);
    step(is_all_digits(part) ? Value::integer(parse_integer(part, 10).value_or(0)) : Value::string(part));
    start += part.size() + 1;
  }
  return item;
}

Value sort_key(const Value& value, bool case_sensitive) {
  return case_sensitive || !value.is(Kind::kString) ? value : Value::adopt(change_case(value.text(), Case::kLower));
}

template <class Transform>
Values transformed(const Value& iterable, Transform transform) {
  Values items = to_values(iterable);
  for (Value& item : items) item = transform(item);
  return items;
}

template <class Key>
Values sorted_by(const Value& iterable, bool reverse, Key key) {
  const Value items = Value::list(to_values(iterable));
  Values result;
  result.reserve(items.length());
  for (const size_t index : sorted_order(transformed(items, key), reverse)) result.push_back(items.items()[index]);
  return result;
}

/// For the filters that call another filter or a test with the arguments after the first `skipped`.
void forward_arguments(const Arguments& arguments, size_t skipped, Arguments& rest) {
  rest.positional.assign(arguments.positional.begin() + static_cast<ptrdiff_t>(skipped), arguments.positional.end());
  rest.named.entries = arguments.named.entries;
}

Value list(const Value& value) { return Value::list(to_values(value)); }

Value first(const Value& value) {
  Value item;
  ValueIterator(value).next(item);
  return item;
}

Value last(const Value& value) {
  if (value.length() == 0) return {};
  return value.is(Kind::kDict) || value.is(Kind::kView) ? to_values(value).back() : get_item(value, Value::integer(-1));
}

Value reverse(const Value& value) {
  if (value.is(Kind::kString)) return get_slice(value, Value::none(), Value::none(), Value::integer(-1));
  Values items = to_values(value);
  std::reverse(items.begin(), items.end());
  return Value::list(std::move(items), value.is(Kind::kGenerator) ? Kind::kList : Kind::kGenerator);
}

Value join_filter(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"d", "attribute"});
  const Value separator = to_string(given.get(0, Value::string("")));
  ValueIterator iterator(value);
  TracedText out;
  std::string_view between;
  for (Value item; iterator.next(item); between = separator.text()) {
    out.append(separator, between);
    append_str(out, follow(item, given.get(1, Value::none())));
  }
  return Value::adopt(std::move(out));
}

Value pairs_of(const Value& dict) {
  if (!dict.is(Kind::kDict)) dict.reject_as("a dict");
  Values pairs;
  pairs.reserve(dict.length());
  for (const auto& [key, item] : dict.as<Dict>().entries) pairs.push_back(Value::pair(key, item));
  return generator(std::move(pairs));
}

Value items(const Value& value) { return value.is(Kind::kUndefined) ? generator({}) : pairs_of(value); }

Value dict_sort(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"case_sensitive", "by", "reverse"});
  const std::string_view by = given.text(1, "key");
  if (by != "key" && by != "value") reject("dictsort sorts by 'key' or by 'value'");
  const auto key = [&](const Value& pair) { return sort_key(pair.items()[by == "key" ? 0 : 1], given.flag(0)); };
  return Value::list(sorted_by(pairs_of(value), given.flag(2), key));
}

Value sort(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"reverse", "case_sensitive", "attribute"});
  const Value attribute = given.get(2, Value::none());
  const Value paths = attribute.is(Kind::kString)
                          ? find_string_method("split")->function(attribute, {.positional = {Value::string(",")}})
                          : Value::list({attribute});
  const auto key = [&](const Value& item) {
    return Value::list(
        transformed(paths, [&](const Value& path) { return sort_key(follow(item, path), given.flag(1)); }));
  };
  return Value::list(sorted_by(value, given.flag(0), key));
}

Value unique(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"case_sensitive", "attribute"});
  Dict seen;
  Values kept;
  ValueIterator iterator(value);
  for (Value item; iterator.next(item);) {
    seen.set(sort_key(follow(item, given.get(1, Value::none())), given.flag(0)), {});
    if (seen.entries.size() > kept.size()) kept.push_back(item);
  }
  return generator(std::move(kept));
}

template <bool kLargest>
Value extreme(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"case_sensitive", "attribute"});
  const auto key = [&](const Value& item) {
    return sort_key(follow(item, given.get(1, Value::none())), given.flag(0));
  };
  ValueIterator iterator(value);
  Value best;
  iterator.next(best);
  for (Value item; iterator.next(item);) {
    if (kLargest ? less(key(best), key(item)) : less(key(item), key(best))) best = item;
  }
  return best;
}

Value sum(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"attribute", "start"});
  Value total = given.get(1, Value::integer(0));
  ValueIterator iterator(value);
  for (Value item; iterator.next(item);)
    total = apply(Operator::kAdd, total, follow(item, given.get(0, Value::none())));
  return total;
}

Value map(const Value& value, const Arguments& arguments) {
  if (!value.truthy()) return generator({});
  if (arguments.positional.empty()) {
    const Parameters given(arguments, {"attribute", "default"});
    return generator(
        transformed(value, [&](const Value& item) { return follow(item, given[0], given.get(1, Value::none())); }));
  }
  Arguments rest;
  forward_arguments(arguments, 1, rest);
  const std::string_view filter = arguments.positional[0].text();
  return generator(transformed(value, [&](const Value& item) { return apply_filter(filter, item, rest); }));
}

template <bool kKeepPassing, bool kByAttribute>
Value select(const Value& value, const Arguments& arguments) {
  if (!value.truthy()) return generator({});
  const Values& positional = arguments.positional;
  constexpr size_t kTestIndex = kByAttribute ? 1 : 0;
  if (kByAttribute && positional.empty()) reject("selectattr and rejectattr need an attribute");
  const bool has_test = positional.size() > kTestIndex;
  Arguments rest;
  if (has_test) forward_arguments(arguments, kTestIndex + 1, rest);
  Values kept;
  ValueIterator iterator(value);
  for (Value item; iterator.next(item);) {
    const Value subject = kByAttribute ? follow(item, positional[0]) : item;
    const bool passes = has_test ? apply_test(positional[kTestIndex].text(), subject, rest) : subject.truthy();
    if (passes == kKeepPassing) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value group_by(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"attribute", "default", "case_sensitive"});
  const auto grouper = [&](const Value& item) { return follow(item, given[0], given.get(1, Value::none())); };
  const auto key = [&](const Value& item) { return sort_key(grouper(item), given.flag(2)); };
  const Values sorted = sorted_by(value, false, key);
  Values groups;
  for (auto start = sorted.begin(); start != sorted.end();) {
    const Value shared = key(*start);
    const auto end =
        std::find_if(start + 1, sorted.end(), [&](const Value& item) { return !equal(key(item), shared); });
    groups.push_back(Value::pair(grouper(*start), Value::list(Values(start, end))));
    groups.back().as<List>().label = kGroupLabel;
    start = end;
  }
  return Value::list(std::move(groups));
}

/// The next `size` items, filled up to `filled_size` if the filter was given a filler.
Value take_row(ValueIterator& iterator, int64_t size, int64_t filled_size, const Parameters& given) {
  Values row;
  for (Value item; std::ssize(row) < size && iterator.next(item);) row.push_back(item);
  if (given.has(1)) {
    require_room(filled_size, sizeof(Value));
    spend(filled_size);
    row.resize(filled_size, given[1]);
  }
  return Value::list(std::move(row));
}

int64_t positive(const Value& value) {
  if (value.to_int() <= 0) reject("a count must be positive");
  return value.to_int();
}

Value batch(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"linecount", "fill_with"});
  const int64_t size = positive(given[0]);
  const Value all = Value::list(to_values(value));
  ValueIterator iterator(all);
  Values rows;
  for (int64_t left = std::ssize(all.items()); left > 0; left -= size)
    rows.push_back(take_row(iterator, size, size, given));
  return generator(std::move(rows));
}

Value slice(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"slices", "fill_with"});
  const int64_t count = positive(given[0]);
  const Value all = Value::list(to_values(value));
  const int64_t size = std::ssize(all.items()) / count;
  const int64_t longer = std::ssize(all.items()) % count;
  ValueIterator iterator(all);
  Values columns;
  for (int64_t i = 0; i < count; ++i)
    columns.push_back(take_row(iterator, size + (i < longer ? 1 : 0), size + 1, given));
  return generator(std::move(columns));
}

constexpr Builtin kSequenceFilters[] = {
    {"join", join_filter},
    {"items", unary<items>},
    {"list", unary<list>},
    {"map", map},
    {"select", select<true, false>},
    {"reject", select<false, false>},
    {"selectattr", select<true, true>},
    {"rejectattr", select<false, true>},
    {"first", unary<first>},
    {"last", unary<last>},
    {"reverse", unary<reverse>},
    {"sort", sort},
    {"dictsort", dict_sort},
    {"unique", unique},
    {"min", extreme<false>},
    {"max", extreme<true>},
    {"sum", sum},
    {"groupby", group_by},
    {"batch", batch},
    {"slice", slice},
};

}  // namespace

const Builtin* find_sequence_filter(std::string_view name) { return find_builtin(kSequenceFilters, name); }

}  // namespace plimsoll::jinja
