#pragma once

// Finds Jinja's filters, tests, methods and global functions by name.

#include <optional>
#include <span>
#include <string_view>

#include "jinja/arguments.h"
#include "jinja/repr.h"
#include "jinja/text.h"
#include "jinja/value.h"

namespace plimsoll::jinja {

/// A filter, a test, a method or a global function, which ignores `self`.
using BuiltinFunction = Value (*)(const Value& self, const Arguments& arguments);

struct Builtin {
  std::string_view name;
  BuiltinFunction function;
};

/// The built-in for a function of the value alone.
template <auto kFunction>
Value unary(const Value& self, const Arguments& arguments) {
  [[maybe_unused]] const Parameters none(arguments, {});
  if constexpr (std::is_same_v<decltype(kFunction(self)), bool>) {
    return Value::boolean(kFunction(self));
  } else {
    return kFunction(self);
  }
}

/// Both the test `is lower` and the method `islower`.
template <Case kCase>
bool is_in_case(const Value& value) {
  return has_case(to_string(value).text(), kCase);
}

/// transformers' `tojson(ensure_ascii=False, indent=None, separators=None, sort_keys=False)`: Python's json.dumps.
Value to_json(const Value& value, const Arguments& arguments);
/// Python's `pattern % operand`.
Value format_percent(const Value& pattern, const Value& operand);
/// Python's `pattern.format(...)`.
Value format_braces(const Value& pattern, const Arguments& arguments);

/// These give null for an unknown name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_sequence_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_string_method(std::string_view name);

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);

/// A callable that passes `self` to `function`.
Value bind(BuiltinFunction function, Value self);
/// A method of a string, a list or a dict, or an attribute of an object. Unlike `get_attribute`, never a dict's item.
std::optional<Value> find_attribute(const Value& value, std::string_view name);

/// Undefined for an unknown name.
Value find_global(std::string_view name);
/// `{% set target.name = value %}`
void set_namespace_attribute(const Value& target, std::string_view name, Value value);

}  // namespace plimsoll::jinja
