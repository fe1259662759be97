#include "grammar/schema_reader.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/fail.h"

namespace plimsoll::grammar {
namespace {

constexpr uint64_t kMostSchemaWork = 4'000'000;
constexpr uint64_t kWorkOfKeeping = 32;  // For each pointer in a conjunction, so that work bounds memory too.
constexpr size_t kMostMembers = 1000;    // Of properties, an enum or a choice.
constexpr int kLongestReferenceChain = 32;

constexpr std::string_view kEnforced[] = {
    "type",     "enum",       "const",         "minLength",        "maxLength",        "pattern",
    "format",   "minimum",    "maximum",       "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
    "items",    "minItems",   "maxItems",      "prefixItems",      "uniqueItems",      "additionalProperties",
    "required", "properties", "minProperties", "maxProperties",    "propertyNames"};
constexpr std::string_view kNotEnforced[] = {
    "not",          "if",          "contains",      "patternProperties", "dependentRequired",    "dependentSchemas",
    "dependencies", "$dynamicRef", "$recursiveRef", "unevaluatedItems",  "unevaluatedProperties"};

template <class Range, class Value>
bool has(const Range& range, const Value& value) {
  return std::find(std::begin(range), std::end(range), value) != std::end(range);
}

void expect(bool holds, std::string_view keyword, std::string_view what) {
  if (!holds) fail(ErrorKind::kUsage, "invalid_schema", "the schema's `{}` is not {}; correct it", keyword, what);
}

const Json::array_t& list_of(const Json& value, std::string_view keyword) {
  expect(value.is_array(), keyword, "a list");
  expect(value.size() <= kMostMembers, keyword, "within the limit of 1000 entries");
  return value.get_ref<const Json::array_t&>();
}

std::string_view text_of(const Json& value, std::string_view keyword) {
  expect(value.is_string(), keyword, "text");
  return value.get_ref<const std::string&>();
}

Types named_types(const Json& names) {
  constexpr std::pair<std::string_view, Types> kNames[] = {
      {"null", kNullType},       {"boolean", kBooleanType},
      {"integer", kIntegerType}, {"number", kIntegerType | kFractionType},
      {"string", kStringType},   {"array", kArrayType},
      {"object", kObjectType}};
  expect(names.is_string() || names.is_array(), "type", "a type of JSON Schema");
  Types types = 0;
  for (const Json& name : names) {  // A lone name iterates as a list of one.
    const auto* entry = std::ranges::find(kNames, text_of(name, "type"), [](const auto& each) { return each.first; });
    expect(entry != std::end(kNames), "type", "a type of JSON Schema");
    types |= entry->second;
  }
  return types;
}

void read_count(Counts& counts, std::string_view keyword, const Json& value) {
  expect(type_of(value) == kIntegerType && value.get<double>() >= 0, keyword, "a whole number");
  const double count = value.get<double>();
  if (keyword.starts_with("min")) {
    expect(count < kUnbounded, keyword, "within the limit of 65534");
    counts.least = std::max(counts.least, static_cast<uint16_t>(count));
  } else {
    counts.most = std::min(counts.most, static_cast<uint16_t>(std::min<double>(count, kUnbounded - 1)));
  }
}

/// The least number from `value` on, or beyond it. With a `sign` of -1, the same for the negated value.
Fixed lower_bound_of(const Json& value, int sign, bool exclusive) {
  const double real = sign * value.get<double>();
  const Fixed rounded = fixed_at_least(exclusive ? std::nextafter(real, HUGE_VAL) : real);
  if (value.is_number_float() || std::abs(real) < 0x1p52) return rounded;
  const Fixed exact = value.is_number_unsigned() ? Fixed{value.get<uint64_t>()} : Fixed{value.get<int64_t>()};
  return (sign * exact + (exclusive ? 1 : 0)) * kFixedOne;
}

bool within(const Counts& counts, size_t count) {
  return count >= counts.least && (counts.most == kUnbounded || count <= counts.most);
}

}  // namespace

Types type_of(const Json& value) {
  if (value.is_number()) return std::trunc(value.get<double>()) == value.get<double>() ? kIntegerType : kFractionType;
  if (value.is_string()) return kStringType;
  if (value.is_boolean()) return kBooleanType;
  if (value.is_array()) return kArrayType;
  return value.is_object() ? kObjectType : kNullType;
}

std::string write_value(const Json& value, const Notation& notation) {
  if (value.is_string() && !notation.string_close.empty()) {
    const std::string_view fence = notation.string_open;  // Without one, the member's own tag ends the text.
    return fmt::format("{}{}{}", fence, value.get_ref<const std::string&>(),
                       fence.empty() ? "" : notation.string_close);
  }
  if (!value.is_structured()) return dump_json(value, -1);
  std::string members;
  for (auto member = value.begin(); member != value.end(); ++member) {
    if (member != value.begin()) members += notation.separator;
    if (value.is_object()) {
      members += notation.quotes_keys() ? json_string(member.key()) + ":"
                                        : fmt::format("{}{}{}", notation.before_key, member.key(), notation.after_key);
    }
    members += write_value(*member, notation.of_members());
    members += notation.after_value;
  }
  return value.is_array() ? "[" + members + "]" : fmt::format("{}{}{}", notation.open, members, notation.close);
}

void SchemaReader::refuse(std::string_view keyword, std::string_view circumstance) const {
  if (!strict_) return;
  fail(ErrorKind::kUsage, "unsupported_schema",
       "the schema's keyword `{}` cannot be enforced{}{}; remove it, and check the reply for it afterwards", keyword,
       circumstance.empty() ? "" : " ", circumstance);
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

const Json& SchemaReader::resolve(const Json& reference) {
  std::string_view path = text_of(reference, "$ref");
  expect(path == "#" || path.starts_with("#/"), "$ref", "a pointer into the same schema, such as #/$defs/Name");
  spend(path.size());
  const Json* target = &document_;
  for (path.remove_prefix(1); !path.empty();) {
    std::string key;
    for (path.remove_prefix(1); !path.empty() && path[0] != '/';) {
      unsigned char byte = path[0];
      size_t length = 1;
      if (path.starts_with("~0") || path.starts_with("~1")) {
        byte = path[1] == '0' ? '~' : '/';
        length = 2;
      } else if (byte == '%' && path.size() > 2) {
        length = std::from_chars(path.data() + 1, path.data() + 3, byte, 16).ptr - path.data();
      }
      key += static_cast<char>(byte);
      path.remove_prefix(length);
    }
    size_t index = SIZE_MAX;
    std::from_chars(key.data(), key.data() + key.size(), index);
    target = target->is_array() && index < target->size() ? &(*target)[index] : find(*target, key);
    if (target == nullptr) {
      fail(ErrorKind::kUsage, "invalid_schema", "the schema's `$ref` {} points to nothing; define it",
           printable(text_of(reference, "$ref")));
    }
  }
  return *target;
}

void SchemaReader::add(Conjunction& conjunction, const Json& schema, int depth) {
  expect(depth <= kLongestReferenceChain, "$ref", "free of loops");
  if (!schema.is_object() && !schema.is_boolean()) {
    fail(ErrorKind::kUsage, "invalid_schema", "the schema has a JSON {} where a schema belongs; write an object there",
         schema.type_name());
  }
  const auto keep = [&](std::vector<const Json*>& list, const Json& part) {
    spend(1 + list.size());
    if (has(list, &part)) return;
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
      add(conjunction, resolve(value), depth + 1);
    } else if (keyword == "allOf") {
      for (const Json& part : list_of(value, keyword)) add(conjunction, part, depth + 1);
    } else if (keyword == "anyOf" || keyword == "oneOf") {
      list_of(value, keyword);
      keep(conjunction.choices, value);
      if (keyword == "oneOf") keep(exclusive_choices_, value);
    } else if (has(kEnforced, keyword)) {
      keep(conjunction.schemas, schema);
    } else if (has(kNotEnforced, keyword)) {
      refuse(keyword);
    }
  }
}

Conjunction SchemaReader::root() {
  Conjunction conjunction;
  add(conjunction, document_);
  return conjunction;
}

std::vector<Conjunction> SchemaReader::alternatives(const Conjunction& conjunction) {
  const Json& choice = *conjunction.choices.front();
  std::vector<Conjunction> all;
  for (const Json& member : choice) {
    spend(kWorkOfKeeping * (conjunction.schemas.size() + conjunction.choices.size()));
    all.push_back({conjunction.schemas, {conjunction.choices.begin() + 1, conjunction.choices.end()}});
    add(all.back(), member);
  }
  spend(exclusive_choices_.size());
  if (strict_ && has(exclusive_choices_, &choice)) check_exclusive(all);
  return all;
}

/// `oneOf` is `anyOf` when no value can match two members, as in a union with a discriminator.
void SchemaReader::check_exclusive(const std::vector<Conjunction>& alternatives) {
  std::vector<Shape> shapes;
  for (const Conjunction& alternative : alternatives) {
    Shape next = shape(alternative);
    next.types = possible_types(alternative);
    for (const Shape& earlier : shapes) {
      if (!are_exclusive(earlier, next, true)) refuse("oneOf", "where a value could match two members (anyOf can be)");
    }
    shapes.push_back(std::move(next));
  }
}

bool SchemaReader::are_exclusive(const Shape& one, const Shape& other, bool by_properties) {
  const Types common = one.types & other.types;
  if (common == 0) return true;
  if (one.literals && other.literals) {
    spend(one.literals->size() * other.literals->size());
    // Objects that differ only in order are equal to JSON Schema, though not here.
    return std::ranges::none_of(*one.literals, [&](const Json* a) {
      return a->is_structured() || std::ranges::any_of(*other.literals, [&](const Json* b) { return *a == *b; });
    });
  }
  if (common != kObjectType || !by_properties) return false;
  spend(1 + one.properties.size() * other.properties.size());
  for (const Property& a : one.properties) {
    for (const Property& b : other.properties) {
      if (a.name != b.name || !a.required || !b.required) continue;
      if (are_exclusive(shape(a.value), shape(b.value), false)) return true;
    }
  }
  return false;
}

Types SchemaReader::possible_types(const Conjunction& conjunction, int depth) {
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
  if (depth == 4) return types;
  for (const Json* choice : conjunction.choices) {
    Types any = 0;
    for (const Json& member : *choice) {
      Conjunction alternative;
      add(alternative, member);
      any |= possible_types(alternative, depth + 1);
    }
    types &= any;
  }
  return types;
}

void SchemaReader::read_literals(Shape& shape, std::vector<const Json*> literals) {
  spend(8 * literals.size());
  if (shape.literals) {
    spend(literals.size() * shape.literals->size());
    std::erase_if(literals, [&](const Json* a) {
      return std::ranges::none_of(*shape.literals, [&](const Json* b) { return *a == *b; });
    });
  }
  shape.literals = std::move(literals);
}

void SchemaReader::read_keyword(Shape& shape, std::string_view keyword, const Json& value, const Json& schema) {
  if (keyword == "type") {
    shape.types &= named_types(value);
  } else if (keyword == "const") {
    read_literals(shape, {&value});
  } else if (keyword == "enum") {
    std::vector<const Json*> literals;
    for (const Json& literal : list_of(value, keyword)) literals.push_back(&literal);
    read_literals(shape, std::move(literals));
  } else if (keyword == "minLength" || keyword == "maxLength") {
    read_count(shape.length, keyword, value);
  } else if (keyword == "minItems" || keyword == "maxItems") {
    read_count(shape.item_count, keyword, value);
  } else if (keyword == "minProperties" || keyword == "maxProperties") {
    read_count(shape.property_count, keyword, value);
  } else if (keyword == "pattern") {
    if (shape.pattern && *shape.pattern != text_of(value, keyword)) refuse(keyword, "twice for one value");
    shape.pattern = text_of(value, keyword);
    spend(shape.pattern->size());
  } else if (keyword == "format") {
    shape.format = text_of(value, keyword);
  } else if (keyword == "uniqueItems") {
    if (value != false) refuse(keyword);
  } else if (keyword == "multipleOf") {
    expect(value.is_number() && value.get<double>() > 0, keyword, "a positive number");
    if (type_of(value) != kIntegerType || shape.multiple != 0) return refuse(keyword, "except as one whole number");
    shape.multiple = lower_bound_of(value, 1, false);
  } else if (keyword == "minimum" || keyword == "maximum" || keyword == "exclusiveMinimum" ||
             keyword == "exclusiveMaximum") {
    if (value.is_boolean() && keyword[0] == 'e') return;  // Draft 4's flag, which is read with its bound.
    expect(value.is_number(), keyword, "a number");
    const bool is_lower = keyword.ends_with("inimum");
    const Json* flag = find(schema, is_lower ? "exclusiveMinimum" : "exclusiveMaximum");
    const Fixed bound =
        lower_bound_of(value, is_lower ? 1 : -1, keyword[0] == 'e' || (flag != nullptr && *flag == true));
    if (is_lower) shape.low = std::max(shape.low, bound);
    if (!is_lower) shape.high = std::min(shape.high, -bound);
  }
}

void SchemaReader::read_items(Shape& shape, const Conjunction& conjunction) {
  for (const Json* schema : conjunction.schemas) {
    const Json* first = find(*schema, "prefixItems");
    const Json* others = find(*schema, "items");
    if (others != nullptr && others->is_array()) {  // Before draft 2020.
      first = others;
      others = find(*schema, "additionalItems");
    }
    const size_t count = first != nullptr ? list_of(*first, "prefixItems").size() : 0;
    spend(kWorkOfKeeping * count * (1 + shape.other_items.schemas.size() + shape.other_items.choices.size()));
    if (count > shape.first_items.size()) shape.first_items.resize(count, shape.other_items);
    for (size_t i = 0; i < shape.first_items.size(); ++i) {
      if (i < count || others != nullptr) add(shape.first_items[i], i < count ? (*first)[i] : *others);
    }
    if (others != nullptr) add(shape.other_items, *others);
  }
}

void SchemaReader::read_properties(Shape& shape, const Conjunction& conjunction) {
  const auto named = [&](std::string_view name) -> Property& {
    spend(4 * kWorkOfKeeping + shape.properties.size() / 4 + name.size());
    const auto known = std::ranges::find(shape.properties, name, &Property::name);
    if (known != shape.properties.end()) return *known;
    expect(shape.properties.size() < kMostMembers, "properties", "within the limit of 1000 entries");
    return shape.properties.emplace_back(Property{name});
  };
  for (const Json* schema : conjunction.schemas) {
    const Json* properties = find(*schema, "properties");
    if (properties == nullptr) continue;
    expect(properties->is_object(), "properties", "an object");
    for (const auto& member : properties->get_ref<const Json::object_t&>()) named(member.first);
  }
  for (const Json* schema : conjunction.schemas) {
    const Json* required = find(*schema, "required");
    if (required == nullptr) continue;
    for (const Json& name : list_of(*required, "required")) named(text_of(name, "required")).required = true;
  }
  for (const Json* schema : conjunction.schemas) {
    const Json* properties = find(*schema, "properties");
    const Json* others = find(*schema, "additionalProperties");
    spend(shape.properties.size());
    for (Property& property : shape.properties) {
      const Json* own = properties != nullptr ? find(*properties, property.name) : nullptr;
      if (own != nullptr || others != nullptr) add(property.value, own != nullptr ? *own : *others);
    }
    if (others != nullptr && shape.properties.empty()) add(shape.other_values, *others);
    if (const Json* keys = find(*schema, "propertyNames")) add(shape.keys, *keys);
  }
  if (shape.properties.empty()) {
    if (shape.property_count.least > 1) refuse("minProperties", "above 1");  // A key could repeat.
    return;
  }
  if (!shape.keys.is_open()) refuse("propertyNames", "beside `properties`");
  if (std::ranges::count(shape.properties, true, &Property::required) < shape.property_count.least) {
    refuse("minProperties", "above the count of `required`");
  }
  if (shape.properties.size() > shape.property_count.most) refuse("maxProperties", "below the count of `properties`");
}

void SchemaReader::filter_literals(Shape& shape) {
  if (!shape.literals) return;
  std::erase_if(*shape.literals, [&](const Json* literal) {
    if ((type_of(*literal) & shape.types) == 0) return true;
    if (literal->is_number()) {
      const Fixed value = lower_bound_of(*literal, 1, false);
      return (shape.low != -kLargestFixed && value < shape.low) ||
             (shape.high != kLargestFixed && value > shape.high) ||
             (shape.multiple != 0 && value % shape.multiple != 0);
    }
    if (literal->is_string()) {
      if (shape.pattern) refuse("pattern", "beside `enum` or `const`");
      const std::string_view text = text_of(*literal, "enum");
      spend(text.size() / 8);
      return !within(shape.length, std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; }));
    }
    const bool has_inner_rules = !shape.properties.empty() || !shape.first_items.empty() ||
                                 !shape.other_items.is_open() || !shape.other_values.is_open() || !shape.keys.is_open();
    if (literal->is_structured() && has_inner_rules) refuse("enum", "beside `properties` or `items`");
    return literal->is_structured() &&
           !within(literal->is_array() ? shape.item_count : shape.property_count, literal->size());
  });
}

Shape SchemaReader::shape(const Conjunction& conjunction) {
  Shape shape;
  spend(kWorkOfKeeping);
  for (const Json* schema : conjunction.schemas) {
    if (schema->is_boolean()) return {.types = 0};
    spend(schema->size());
    for (const auto& [keyword, value] : schema->get_ref<const Json::object_t&>())
      read_keyword(shape, keyword, value, *schema);
  }
  read_items(shape, conjunction);
  read_properties(shape, conjunction);
  filter_literals(shape);
  return shape;
}

}  // namespace plimsoll::grammar
