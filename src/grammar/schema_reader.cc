#include "grammar/schema_reader.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/fail.h"

namespace plimsoll::grammar {
namespace {

constexpr uint64_t kMostSchemaWork = 4'000'000;
constexpr uint64_t kWorkOfKeeping = 32;  // For each pointer in a conjunction, so that work bounds memory too.
constexpr size_t kMostListed = 4096;     // In an enum, a choice or a tuple.
constexpr int kLongestReferenceChain = 32;
constexpr int kDeepestChoice = 4;
constexpr size_t kMostKeyClasses = 32;
constexpr size_t kMostKeyEdges = 16384;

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

const Json& false_schema() {
  static const Json nothing = false;
  return nothing;
}

bool is_true_schema(const Json& schema) { return schema == true || (schema.is_object() && schema.empty()); }

template <class Range, class Value>
bool has(const Range& range, const Value& value) {
  return std::find(std::begin(range), std::end(range), value) != std::end(range);
}

}  // namespace

bool Conjunction::is_closed() const { return std::ranges::any_of(schemas, &Json::is_boolean); }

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

void SchemaReader::refuse(const Json& part, std::string_view reason) {
  ++passed_over_;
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

const auto& SchemaReader::list_of(const Json& value) {
  expect(value.is_array(), value, "a list");
  if (value.size() > kMostListed) {
    refuse(value, "with more than 4096 entries");
    fail_too_large();
  }
  return value.get_ref<const Json::array_t&>();
}

const auto& SchemaReader::members_of(const Json& value) const {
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

void SchemaReader::add(Conjunction& conjunction, const Json& schema, int depth) {
  expect(schema.is_object() || schema.is_boolean(), schema, "a schema");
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
    } else if (has(kEnforced, keyword)) {
      keep(conjunction.schemas, schema);
    } else if (has(kNotEnforced, keyword)) {
      refuse(value);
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
  if (strict_ && has(exclusive_choices_, &choice)) check_exclusive(choice, all);
  return all;
}

/// `oneOf` is `anyOf` when no value can match two members, as in a union with a discriminator.
void SchemaReader::check_exclusive(const Json& choice, const std::vector<Conjunction>& alternatives) {
  std::vector<Shape> shapes;
  for (const Conjunction& alternative : alternatives) {
    Shape next = shape(alternative);
    next.types = possible_types(alternative);
    for (const Shape& earlier : shapes) {
      if (!are_exclusive(earlier, next, true)) refuse(choice, "where a value could match two members (anyOf can be)");
    }
    next.others.clear();
    shapes.push_back(std::move(next));
  }
}

bool SchemaReader::are_exclusive(const Shape& one, const Shape& other, bool by_properties) {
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
  if (depth == kDeepestChoice) return types;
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

void SchemaReader::read_count(Counts& counts, std::string_view keyword, const Json& value) {
  expect(type_of(value) == kIntegerType && value.get<double>() >= 0, value, "a whole number");
  const auto count = static_cast<uint16_t>(std::min<double>(value.get<double>(), kUnbounded));
  if (keyword.starts_with("max")) {
    counts.most = std::min(counts.most, count);
  } else if (count < kUnbounded) {
    counts.least = std::max(counts.least, count);
  } else {
    refuse(value, "above 65534");
  }
}

void SchemaReader::read_literals(Shape& shape, std::vector<const Json*> literals) {
  spend(8 * literals.size());
  if (shape.literals) {
    std::erase_if(literals, [&](const Json* a) {
      return std::ranges::none_of(*shape.literals, [&](const Json* b) { return are_equal(*a, *b); });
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
    for (const Json& literal : list_of(value)) literals.push_back(&literal);
    read_literals(shape, std::move(literals));
  } else if (keyword == "minLength" || keyword == "maxLength") {
    read_count(shape.length, keyword, value);
  } else if (keyword == "minItems" || keyword == "maxItems") {
    read_count(shape.item_count, keyword, value);
  } else if (keyword == "minProperties" || keyword == "maxProperties") {
    read_count(shape.property_count, keyword, value);
  } else if (keyword == "pattern") {
    spend(text_of(value).size());
    shape.patterns.push_back(&value);
  } else if (keyword == "format") {
    const StringFormat* format = find_string_format(text_of(value));
    if (format == nullptr) return;
    shape.formats.push_back(&value);
    shape.length.most = std::min(shape.length.most, format->longest);
  } else if (keyword == "uniqueItems") {
    if (value != false) refuse(value);
  } else if (keyword == "multipleOf") {
    expect(value.is_number() && value.get<double>() > 0, value, "a positive number");
    shape.divisors.push_back(&value);
  } else if (keyword == "minimum" || keyword == "maximum" || keyword == "exclusiveMinimum" ||
             keyword == "exclusiveMaximum") {
    if (value.is_boolean() && keyword[0] == 'e') return;  // Draft 4's flag, which is read with its bound.
    expect(value.is_number() && !std::isnan(value.get<double>()), value, "a number");
    const bool is_lower = keyword.ends_with("inimum");
    const Json* flag = find(schema, is_lower ? "exclusiveMinimum" : "exclusiveMaximum");
    const LowerBound bound =
        LowerBound::of(value, is_lower ? 1 : -1, keyword[0] == 'e' || (flag != nullptr && *flag == true));
    LowerBound& known = is_lower ? shape.range.low : shape.range.negated_high;
    if (bound.rank() > known.rank()) known = bound;
  }
}

/// The schemas whose keywords tell what is unevaluated, if that is the same for every value and leaves anything over.
std::optional<Conjunction> SchemaReader::scope_of(const Json& schema, std::string_view keyword) {
  const Json* unevaluated = find(schema, keyword);
  if (unevaluated == nullptr || is_true_schema(*unevaluated)) return std::nullopt;
  const uint64_t passed_over = passed_over_;
  Conjunction scope;
  add(scope, schema);
  bool is_known = scope.choices.empty() && passed_over_ == passed_over;
  for (const Json* part : scope.schemas) {
    const Json* rest = find(*part, keyword == "unevaluatedItems" ? "items" : "additionalProperties");
    if ((rest != nullptr && !rest->is_array()) || (part != &schema && find(*part, keyword) != nullptr))
      return std::nullopt;
    is_known &= rest == nullptr && (part == &schema || find(*part, "patternProperties") == nullptr);
  }
  if (is_known) return scope;
  refuse(*unevaluated, "where it depends on the value");
  return std::nullopt;
}

void SchemaReader::read_items(Shape& shape, const Conjunction& conjunction) {
  for (const Json* schema : conjunction.schemas) {
    const Json* first = find(*schema, "prefixItems");
    const Json* others = find(*schema, "items");
    if (others != nullptr && others->is_array()) {  // Before draft 2020.
      first = others;
      others = find(*schema, "additionalItems");
    }
    const size_t own = first != nullptr ? list_of(*first).size() : 0;
    size_t count = own;
    if (const std::optional<Conjunction> scope = scope_of(*schema, "unevaluatedItems")) {
      others = find(*schema, "unevaluatedItems");
      for (const Json* part : scope->schemas) {
        if (const Json* prefix = find(*part, "prefixItems")) count = std::max(count, list_of(*prefix).size());
      }
    }
    spend(kWorkOfKeeping * count * (1 + shape.other_items.schemas.size() + shape.other_items.choices.size()));
    if (count > shape.first_items.size()) shape.first_items.resize(count, shape.other_items);
    for (size_t i = 0; i < shape.first_items.size(); ++i) {
      if (i < own) add(shape.first_items[i], (*first)[i]);
      if (i >= count && others != nullptr) add(shape.first_items[i], *others);
    }
    if (others != nullptr) add(shape.other_items, *others);
  }
}

void SchemaReader::name_properties(Shape& shape, const Conjunction& conjunction) {
  const auto named = [&](std::string_view name, const Json& list) -> Property& {
    spend(4 * kWorkOfKeeping + shape.properties.size() / 4 + name.size());
    const auto known = std::ranges::find(shape.properties, name, &Property::name);
    if (known != shape.properties.end()) return *known;
    if (shape.properties.size() == kMostMembers) {
      refuse(list, "with more than 1000 entries");
      fail_too_large();
    }
    return shape.properties.emplace_back(Property{name});
  };
  for (const Json* schema : conjunction.schemas) {
    const Json* properties = find(*schema, "properties");
    if (properties == nullptr) continue;
    for (const auto& member : members_of(*properties)) named(member.first, *properties);
  }
  for (const Json* schema : conjunction.schemas) {
    const Json* required = find(*schema, "required");
    if (required == nullptr || required->is_boolean()) continue;  // Draft 3's flag says nothing of the value itself.
    for (const Json& name : list_of(*required)) named(text_of(name), *required).required = true;
  }
  // Keys from a list are named too, so that none can come twice.
  for (const Json* schema : conjunction.schemas) {
    const Json* names = find(*schema, "propertyNames");
    if (names == nullptr) continue;
    Conjunction keys;
    add(keys, *names);
    for (const Json* key : outer_shape(keys).literals.value_or(std::vector<const Json*>())) {
      if (key->is_string()) named(text_of(*key), *names);
    }
  }
}

void SchemaReader::read_property_values(Shape& shape, const Json& schema) {
  const Json* properties = find(schema, "properties");
  const Json* patterns = find(schema, "patternProperties");
  const Json* additional = find(schema, "additionalProperties");
  const std::optional<Conjunction> scope = scope_of(schema, "unevaluatedProperties");
  if (scope) additional = find(schema, "unevaluatedProperties");
  shape.invites_others |= patterns != nullptr || additional != nullptr;
  std::vector<bool> is_covered;
  spend(shape.properties.size());
  for (Property& property : shape.properties) {
    const Json* own = properties != nullptr ? find(*properties, property.name) : nullptr;
    if (own != nullptr) add(property.value, *own);
    is_covered.push_back(own != nullptr || (scope && std::ranges::any_of(scope->schemas, [&](const Json* part) {
                                              const Json* named = find(*part, "properties");
                                              return named != nullptr && find(*named, property.name) != nullptr;
                                            })));
  }

  std::vector<OtherProperties> matched;  // While `shape.others` keeps those that match none of this schema's patterns.
  const auto split_by = [&](std::string_view pattern, const Json& value) {
    const Language inside = Language::of_regex(parse_regex(pattern), work_);
    const Language outside = inside.negated(work_);
    std::vector<OtherProperties> now_matched;
    std::vector<OtherProperties> unmatched;
    size_t edges = 0;
    const auto keep = [&](std::vector<OtherProperties>& list, const OtherProperties& other, bool matches) {
      spend(kWorkOfKeeping * (1 + other.value.schemas.size() + other.value.choices.size()));
      OtherProperties part{other.keys.intersected(matches ? inside : outside, work_), other.value};
      if (matches) add(part.value, value);
      edges += part.keys.edge_count();
      if (!part.keys.is_empty()) list.push_back(std::move(part));
      if (edges > kMostKeyEdges || now_matched.size() + unmatched.size() > kMostKeyClasses) fail_too_large();
    };
    for (const auto* list : {&matched, &shape.others}) {
      for (const OtherProperties& other : *list) {
        keep(now_matched, other, true);
        keep(list == &matched ? now_matched : unmatched, other, false);
      }
    }
    matched = std::move(now_matched);
    shape.others = std::move(unmatched);
    for (size_t i = 0; i < is_covered.size(); ++i) {
      spend(1 + shape.properties[i].name.size());
      if (!inside.has(shape.properties[i].name)) continue;
      add(shape.properties[i].value, value);
      is_covered[i] = true;
    }
  };
  if (patterns != nullptr) {
    for (const auto& member : members_of(*patterns)) {
      // Without one of the patterns, it is not known which keys are additional.
      if (!attempt(*patterns, [&] { split_by(member.first, member.second); })) additional = nullptr;
    }
  }
  if (additional != nullptr) {
    for (size_t i = 0; i < is_covered.size(); ++i) {
      if (!is_covered[i]) add(shape.properties[i].value, *additional);
    }
    for (OtherProperties& other : shape.others) add(other.value, *additional);
  }
  std::ranges::move(matched, std::back_inserter(shape.others));
  std::erase_if(shape.others, [](const OtherProperties& other) { return other.value.is_closed(); });
}

Language SchemaReader::keys_of(const Conjunction& conjunction, int depth) {
  if (!conjunction.choices.empty()) {
    if (depth == kDeepestChoice) fail_too_large();
    Language any = Language::of_texts({}, work_);
    for (const Conjunction& each : alternatives(conjunction)) any = any.united(keys_of(each, depth + 1), work_);
    return any;
  }
  const Shape shape = outer_shape(conjunction);
  if (!shape.literals && (shape.types & kStringType) != 0)
    return strings_of(shape, Language::of_lengths(shape.length, work_));
  std::vector<std::string_view> texts;
  for (const Json* literal : shape.literals.value_or(std::vector<const Json*>())) {
    if (literal->is_string()) texts.push_back(text_of(*literal));
  }
  return Language::of_texts(std::move(texts), work_);
}

void SchemaReader::read_property_names(Shape& shape, const Json& names) {
  shape.invites_others = true;
  Conjunction conjunction;
  add(conjunction, names);
  if (std::exchange(reads_keys_, true)) fail_too_large();  // A `oneOf` among them has led back here.
  attempt(names, [&] {
    const Language keys = keys_of(conjunction, 0);
    for (Property& property : shape.properties) {
      if (!keys.has(property.name)) add(property.value, false_schema());
    }
    size_t edges = 0;
    for (OtherProperties& other : shape.others) {
      other.keys = other.keys.intersected(keys, work_);
      if ((edges += other.keys.edge_count()) > 4 * kMostKeyEdges) fail_too_large();
    }
  });
  reads_keys_ = false;
}

void SchemaReader::read_properties(Shape& shape, const Conjunction& conjunction) {
  name_properties(shape, conjunction);
  shape.others.emplace_back();
  for (const Json* schema : conjunction.schemas) read_property_values(shape, *schema);
  for (const Json* schema : conjunction.schemas) {
    if (const Json* names = find(*schema, "propertyNames")) read_property_names(shape, *names);
  }
  if (shape.others.size() == 1) shape.other_values = shape.others[0].value;

  const auto required = std::ranges::count(shape.properties, true, &Property::required);
  const auto possible =
      std::ranges::count_if(shape.properties, [](const Property& each) { return !each.value.is_closed(); });
  const Counts count = shape.property_count;
  if (std::max<int64_t>(required, count.least) > count.most || (shape.others.empty() && possible < count.least)) {
    shape.types &= ~kObjectType;
  }
  if (shape.others.empty() || count.least <= required + 1) return;
  for (const Json* schema : conjunction.schemas) {
    if (const Json* least = find(*schema, "minProperties")) refuse(*least, "where a key could come twice");
  }
}

Language SchemaReader::strings_of(const Shape& shape, Language strings) {
  const auto narrow = [&](const Regex& regex) {
    strings = strings.intersected(Language::of_regex(regex, work_), work_);
  };
  for (const Json* name : shape.formats) {
    attempt(*name, [&] { narrow(parse_own_regex(find_string_format(text_of(*name))->pattern)); });
  }
  for (const Json* pattern : shape.patterns) attempt(*pattern, [&] { narrow(parse_regex(text_of(*pattern))); });
  return strings;
}

void SchemaReader::filter_literals(Shape& shape) {
  const Language strings = strings_of(shape);
  std::erase_if(*shape.literals, [&](const Json* literal) {
    if ((type_of(*literal) & shape.types) == 0) return true;
    if (literal->is_number()) {
      spend(shape.divisors.size());
      return !shape.range.holds(*literal) || std::ranges::any_of(shape.divisors, [&](const Json* divisor) {
        return !is_multiple(literal->get<double>(), divisor->get<double>());
      });
    }
    if (literal->is_string()) {
      const std::string_view text = text_of(*literal);
      spend(text.size() / 4);
      return !strings.has(text) ||
             !shape.length.holds(std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; }));
    }
    return literal->is_structured() &&
           !(literal->is_array() ? shape.item_count : shape.property_count).holds(literal->size());
  });
}

Shape SchemaReader::outer_shape(const Conjunction& conjunction) {
  if (conjunction.is_closed()) return {.types = 0};
  Shape shape;
  spend(kWorkOfKeeping);
  for (const Json* schema : conjunction.schemas) {
    spend(schema->size());
    for (const auto& [keyword, value] : members_of(*schema)) read_keyword(shape, keyword, value, *schema);
  }
  if (shape.literals) filter_literals(shape);
  return shape;
}

Shape SchemaReader::shape(const Conjunction& conjunction) {
  Shape shape = outer_shape(conjunction);
  if ((shape.types & kArrayType) != 0) read_items(shape, conjunction);
  if ((shape.types & kObjectType) != 0) read_properties(shape, conjunction);
  const bool has_inner_rules =
      !shape.properties.empty() || shape.invites_others || !shape.first_items.empty() || !shape.other_items.is_open();
  if (has_inner_rules && shape.literals && std::ranges::any_of(*shape.literals, &Json::is_structured)) {
    for (const Json* schema : conjunction.schemas) {
      for (const std::string_view keyword : {"enum", "const"}) {
        if (const Json* value = find(*schema, keyword)) refuse(*value, "beside `properties` or `items`");
      }
    }
  }
  return shape;
}

}  // namespace plimsoll::grammar
