#include "grammar/schema_reader.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/fail.h"
#include "base/strings.h"

namespace plimsoll::grammar {
namespace {

constexpr uint64_t kMostSchemaWork = 4'000'000;
constexpr size_t kMostListed = 4096;  // In an enum, a choice or a tuple.
constexpr int kLongestReferenceChain = 32;

constexpr std::string_view kEnforced[] = {"type",
                                          "enum",
                                          "const",
                                          "minLength",
                                          "maxLength",
                                          "pattern",
                                          "format",
                                          "minimum",
                                          "maximum",
                                          "exclusiveMinimum",
                                          "exclusiveMaximum",
                                          "multipleOf",
                                          "items",
                                          "minItems",
                                          "maxItems",
                                          "prefixItems",
                                          "uniqueItems",
                                          "unevaluatedItems",
                                          "additionalProperties",
                                          "required",
                                          "properties",
                                          "minProperties",
                                          "maxProperties",
                                          "propertyNames",
                                          "patternProperties",
                                          "unevaluatedProperties"};
constexpr std::string_view kNotEnforced[] = {"if",           "contains",    "dependentRequired", "dependentSchemas",
                                             "dependencies", "$dynamicRef", "$recursiveRef"};

}  // namespace

const Json& SchemaReader::false_schema() {
  static const Json nothing = false;
  return nothing;
}

bool SchemaReader::is_true_schema(const Json& schema) {
  return schema == true || (schema.is_object() && schema.empty());
}

bool AllOf::is_closed() const { return std::ranges::any_of(schemas, &Json::is_boolean); }

Types type_of(const Json& value) {
  if (value.is_number()) return std::trunc(value.get<double>()) == value.get<double>() ? kIntegerType : kFractionType;
  if (value.is_string()) return kStringType;
  if (value.is_boolean()) return kBooleanType;
  if (value.is_array()) return kArrayType;
  return value.is_object() ? kObjectType : kNullType;
}

void SchemaReader::refuse(const Json& part, std::string_view reason) {
  ++unenforced_;
  if (!strict_) return;
  const std::string path = references_.path_of(part);
  fail(ErrorKind::kUsage, "unsupported_schema",
       "the schema's `{}` at {} cannot be enforced{}{}; remove it, or leave out `strict` to have the finished answer "
       "checked for it",
       path.substr(path.rfind('/') + 1), path.substr(0, path.rfind('/')), reason.empty() ? "" : " ", reason);
}

void SchemaReader::expect(bool holds, const Json& part, std::string_view what) const {
  if (holds) return;
  const std::string path = references_.path_of(part);
  fail(ErrorKind::kUsage, "invalid_schema", "the schema's `{}` at {} is not {}; correct it",
       path.substr(path.rfind('/') + 1), path.substr(0, path.rfind('/')), what);
}

bool SchemaReader::attempt(const Json& part, const std::function<void()>& enforce) {
  spend(1);
  try {
    enforce();
    return true;
  } catch (const Error& error) {
    spend(4 * kWorkOfKeeping);
    if (error.code() == "invalid_schema") throw;
    refuse(part, fmt::format("as {}", cause_of(error)));
    return false;
  }
}

const Json::array_t& SchemaReader::list_of(const Json& value) {
  expect(value.is_array(), value, "a list");
  if (value.size() > kMostListed) {
    refuse(value, "with more than 4096 entries");
    fail_too_large();
  }
  return value.get_ref<const Json::array_t&>();
}

const Json::object_t& SchemaReader::members_of(const Json& value) const {
  expect(value.is_object(), value, "an object");
  return value.get_ref<const Json::object_t&>();
}

std::string_view SchemaReader::text_of(const Json& value) const {
  expect(value.is_string(), value, "text");
  return value.get_ref<const std::string&>();
}

Types SchemaReader::named_types(const Json& names) const {
  constexpr std::pair<std::string_view, Types> kNames[] = {
      {"null", kNullType},       {"boolean", kBooleanType},
      {"integer", kIntegerType}, {"number", kIntegerType | kFractionType},
      {"string", kStringType},   {"array", kArrayType},
      {"object", kObjectType}};
  expect(names.is_string() || names.is_array(), names, "a type of JSON Schema");
  Types types = 0;
  for (const Json& name : names) {  // A lone name iterates as a list of one.
    const auto* entry = std::ranges::find(kNames, text_of(name), [](const auto& each) { return each.first; });
    expect(entry != std::end(kNames), names, "a type of JSON Schema");
    types |= entry->second;
  }
  return types;
}

void SchemaReader::spend(uint64_t steps) {
  if ((work_ += steps) > kMostSchemaWork) fail_too_large();
}

const Json* SchemaReader::find(const Json& schema, std::string_view key) {
  if (!schema.is_object()) return nullptr;
  for (const auto& [name, value] : schema.get_ref<const Json::object_t&>()) {
    spend(1 + (name.size() == key.size() ? key.size() / 64 : 0));
    if (name == key) return &value;
  }
  return nullptr;
}

void SchemaReader::add(AllOf& conjunction, const Json& schema, int depth) {
  expect(schema.is_object() || schema.is_boolean(), schema, "a schema");
  const auto keep = [&](std::vector<const Json*>& list, const Json& part) {
    spend(1 + list.size());
    if (contains(list, &part)) return;
    spend(kWorkOfKeeping);
    list.push_back(&part);
  };
  spend(1 + schema.size());
  if (schema.is_boolean()) {
    if (!schema.get<bool>()) keep(conjunction.schemas, schema);
    return;
  }
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    if (keyword == "$ref") {
      const bool is_local = text_of(value).starts_with('#');
      const Json* target = references_.resolve(value);
      expect(target != nullptr || !is_local, value, "the path of something in the schema");
      expect(depth < kLongestReferenceChain, value, "free of loops");
      if (target != nullptr) add(conjunction, *target, depth + 1);
      if (target == nullptr) refuse(value, "as it leads to another document");
    } else if (keyword == "allOf") {
      for (const Json& part : list_of(value)) add(conjunction, part, depth + 1);
    } else if (keyword == "anyOf" || keyword == "oneOf") {
      list_of(value);
      keep(conjunction.choices, value);
      if (keyword == "oneOf") keep(exclusive_choices_, value);
    } else if (keyword == "not") {
      if (is_true_schema(value)) keep(conjunction.schemas, false_schema());  // As zod writes `never`.
      if (!is_true_schema(value) && value != false) refuse(value);
    } else if (contains(kEnforced, keyword)) {
      keep(conjunction.schemas, schema);
    } else if (contains(kNotEnforced, keyword)) {
      refuse(value);
    }
  }
}

AllOf SchemaReader::root() {
  AllOf conjunction;
  add(conjunction, document_);
  return conjunction;
}

std::vector<AllOf> SchemaReader::alternatives(const AllOf& conjunction) {
  const Json& choice = *conjunction.choices.front();
  std::vector<AllOf> all;
  for (const Json& member : choice) {
    spend(kWorkOfKeeping * (conjunction.schemas.size() + conjunction.choices.size()));
    all.push_back({conjunction.schemas, {conjunction.choices.begin() + 1, conjunction.choices.end()}});
    add(all.back(), member);
  }
  spend(exclusive_choices_.size());
  if (strict_ && contains(exclusive_choices_, &choice)) check_exclusive(choice, all);
  return all;
}

/// `oneOf` is `anyOf` when no value can match two members, as in a union with a discriminator.
void SchemaReader::check_exclusive(const Json& choice, const std::vector<AllOf>& alternatives) {
  std::vector<ValueShape> shapes;
  for (const AllOf& alternative : alternatives) {
    ValueShape next = shape(alternative);
    next.types = possible_types(alternative);
    for (const ValueShape& earlier : shapes) {
      if (!are_exclusive(earlier, next, true)) refuse(choice, "where a value could match two members (anyOf can be)");
    }
    next.others.clear();
    shapes.push_back(std::move(next));
  }
}

bool SchemaReader::are_exclusive(const ValueShape& one, const ValueShape& other, bool by_properties) {
  const Types common = one.types & other.types;
  if (common == 0) return true;
  if (one.literals && other.literals) {
    return std::ranges::none_of(*one.literals, [&](const Json* a) {
      return std::ranges::any_of(*other.literals, [&](const Json* b) { return are_equal(*a, *b); });
    });
  }
  if (common != kObjectType || !by_properties) return false;
  spend(1 + one.properties.size() * other.properties.size());
  for (const Property& a : one.properties) {
    for (const Property& b : other.properties) {
      if (a.name != b.name || !a.required || !b.required) continue;
      if (are_exclusive(outer_shape(a.value), outer_shape(b.value), false)) return true;
    }
  }
  return false;
}

Types SchemaReader::possible_types(const AllOf& conjunction, int depth) {
  Types types = kAllTypes;
  for (const Json* schema : conjunction.schemas) {
    if (const Json* names = find(*schema, "type")) types &= named_types(*names);
    if (const Json* value = find(*schema, "const")) types &= type_of(*value);
    if (const Json* values = find(*schema, "enum")) {
      Types listed = 0;
      spend(values->size());
      for (const Json& value : *values) listed |= type_of(value);
      types &= listed;
    }
  }
  if (depth == kDeepestChoice) return types;
  for (const Json* choice : conjunction.choices) {
    Types any = 0;
    for (const Json& member : *choice) {
      AllOf alternative;
      add(alternative, member);
      any |= possible_types(alternative, depth + 1);
    }
    types &= any;
  }
  return types;
}

/// The order of an object's members does not count.
bool SchemaReader::are_equal(const Json& one, const Json& other) {
  spend(1 + (one.is_string() ? text_of(one).size() / 64 : 0));
  if (!one.is_structured() || one.type() != other.type()) return one == other;
  if (one.size() != other.size()) return false;
  if (one.is_array())
    return std::ranges::equal(one, other, [&](const Json& a, const Json& b) { return are_equal(a, b); });
  return std::ranges::all_of(members_of(one), [&](const auto& member) {
    const Json* value = find(other, member.first);
    return value != nullptr && are_equal(member.second, *value);
  });
}

}  // namespace plimsoll::grammar
