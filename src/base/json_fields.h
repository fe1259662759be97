#pragma once

// Defines to_json and from_json for a public type, from one list of its fields or names.

#include <iterator>

#include "base/json.h"
#include "plimsoll/json.h"

/// Calls `visit(name, value.name)` for each name, as nlohmann's own NLOHMANN_DEFINE_TYPE macros walk theirs.
#define PLIMSOLL_VISIT_FIELD(name) visit(#name, value.name);
#define PLIMSOLL_VISIT_FIELDS(...) NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(PLIMSOLL_VISIT_FIELD, __VA_ARGS__))

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types.
#define PLIMSOLL_JSON_STRUCT(Type, ...)           \
  void to_json(Json& json, const Type& value) {   \
    const detail::FieldWriter visit(json);        \
    PLIMSOLL_VISIT_FIELDS(__VA_ARGS__)            \
  }                                               \
  void from_json(const Json& json, Type& value) { \
    const detail::FieldReader visit{json};        \
    PLIMSOLL_VISIT_FIELDS(__VA_ARGS__)            \
  }

/// `names` is an array in the enum's order.
#define PLIMSOLL_JSON_ENUM(Type, names)                                                \
  void to_json(Json& json, Type value) { json = (names)[static_cast<size_t>(value)]; } \
  void from_json(const Json& json, Type& value) {                                      \
    value = static_cast<Type>(detail::find_json_name(json, names, std::size(names)));  \
  }
// NOLINTEND(bugprone-macro-parentheses)
