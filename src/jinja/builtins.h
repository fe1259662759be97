#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "jinja/arguments.h"
#include "jinja/value.h"

namespace plimsoll::jinja {

/// A filter, a test, a method or a global function, which ignores `self`.
using BuiltinFunction = Value (*)(const Value& self, const Arguments& arguments);

struct Builtin {
  std::string_view name;
  BuiltinFunction function;
};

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
