// Attribute look-up, and the methods of lists and dicts.
#include <algorithm>

#include "base/strings.h"
#include "jinja/builtins.h"
#include "jinja/operators.h"

namespace plimsoll::jinja {
namespace {

class BoundFunction : public Object {
 public:
  BoundFunction(BuiltinFunction function, Value self) : function_(function), self_(std::move(self)) {}

  std::string_view type_name() const override { return "function"; }
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override { return function_(self_, arguments); }

 private:
  BuiltinFunction function_;
  Value self_;
};

template <class Project>
Value view(std::string_view label, const Value& dict, Project project) {
  spend(dict.length());
  Values items;
  items.reserve(dict.length());
  for (const auto& [key, value] : dict.as<Dict>().entries) items.push_back(project(key, value));
  Value result = Value::list(std::move(items), Kind::kView);
  result.as<List>().label = label;
  return result;
}

Value dict_items(const Value& self) { return view("dict_items", self, Value::pair); }

Value dict_keys(const Value& self) {
  return view("dict_keys", self, [](const Value& key, const Value&) { return key; });
}

Value dict_values(const Value& self) {
  return view("dict_values", self, [](const Value&, const Value& value) { return value; });
}

Value dict_get(const Value& self, const Arguments& arguments) {
  const Parameters given(arguments, {"key", "default"});
  const Value* found = self.as<Dict>().find(given[0]);
  return found != nullptr ? *found : given.get(1, Value::none());
}

/// Nothing can change a list or a dict, so it serves as its own copy.
Value copy(const Value& self) { return self; }

Value list_count(const Value& self, const Arguments& arguments) {
  const Parameters given(arguments, {"value"});
  return Value::integer(std::ranges::count_if(self.items(), [&](const Value& item) { return equal(item, given[0]); }));
}

Value list_index(const Value& self, const Arguments& arguments) {
  const Parameters given(arguments, {"value", "start", "stop"});
  const int64_t size = std::ssize(self.items());
  const auto bound = [&](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size); };
  for (int64_t i = bound(given.integer(1, 0)); i < bound(given.integer(2, size)); ++i) {
    if (equal(self.items()[i], given[0])) return Value::integer(i);
  }
  reject("index() did not find the item");
}

constexpr Builtin kDictMethods[] = {{"items", unary<dict_items>},
                                    {"get", dict_get},
                                    {"keys", unary<dict_keys>},
                                    {"values", unary<dict_values>},
                                    {"copy", unary<copy>}};
constexpr Builtin kListMethods[] = {{"count", list_count}, {"index", list_index}, {"copy", unary<copy>}};

/// The sandbox makes these undefined, and they hide a dict's items of the same names.
bool is_mutator(const Value& value, std::string_view name) {
  static constexpr std::string_view kOfDict[] = {"clear", "pop", "popitem", "setdefault", "update"};
  static constexpr std::string_view kOfList[] = {"append", "clear",  "extend",  "insert",
                                                 "pop",    "remove", "reverse", "sort"};
  if (value.is(Kind::kDict)) return contains(kOfDict, name);
  return value.is(Kind::kList) && contains(kOfList, name);
}

}  // namespace

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  spend(1 + (found - table.begin()) / 8);
  return found == table.end() ? nullptr : &*found;
}

Value bind(BuiltinFunction function, Value self) { return Value::make<BoundFunction>(function, std::move(self)); }

std::optional<Value> find_attribute(const Value& value, std::string_view name) {
  if (value.is(Kind::kObject)) return value.as<Object>().attribute(name);
  if (is_mutator(value, name)) return Value::undefined(fmt::format("{} (templates cannot change data)", name));
  if (value.is(Kind::kTuple) && value.as<List>().label == kGroupLabel && (name == "grouper" || name == "list")) {
    return value.items()[name == "list" ? 1 : 0];
  }
  const Builtin* method = nullptr;
  if (value.is(Kind::kString)) method = find_string_method(name);
  if (value.is(Kind::kDict)) method = find_builtin(kDictMethods, name);
  if (value.is_list_or_tuple()) method = find_builtin(kListMethods, name);
  if (method == nullptr) return std::nullopt;
  return bind(method->function, value);
}

}  // namespace plimsoll::jinja
