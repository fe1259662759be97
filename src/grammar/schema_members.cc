// Reads the keywords that concern the items of an array and the properties of an object.

#include <algorithm>
#include <utility>

#include "grammar/schema_reader.h"

namespace plimsoll::grammar {
namespace {

constexpr size_t kMostKeyClasses = 32;
constexpr size_t kMostKeyEdges = 16384;

}  // namespace

/// The schemas whose keywords tell what is unevaluated, if that is the same for every value and leaves anything over.
std::optional<AllOf> SchemaReader::scope_of(const Json& schema, std::string_view keyword) {
  const Json* unevaluated = find(schema, keyword);
  if (unevaluated == nullptr || is_true_schema(*unevaluated)) return std::nullopt;
  const uint64_t unenforced = unenforced_;
  AllOf scope;
  add(scope, schema);
  bool is_known = scope.choices.empty() && unenforced_ == unenforced;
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

void SchemaReader::read_items(ValueShape& shape, const AllOf& conjunction) {
  for (const Json* schema : conjunction.schemas) {
    const Json* first = find(*schema, "prefixItems");
    const Json* others = find(*schema, "items");
    if (others != nullptr && others->is_array()) {  // Before draft 2020.
      first = others;
      others = find(*schema, "additionalItems");
    }
    const size_t own = first != nullptr ? list_of(*first).size() : 0;
    size_t count = own;
    if (const std::optional<AllOf> scope = scope_of(*schema, "unevaluatedItems")) {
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

void SchemaReader::name_properties(ValueShape& shape, const AllOf& conjunction) {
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
    AllOf keys;
    add(keys, *names);
    for (const Json* key : outer_shape(keys).literals.value_or(std::vector<const Json*>())) {
      if (key->is_string()) named(text_of(*key), *names);
    }
  }
}

void SchemaReader::read_property_values(ValueShape& shape, const Json& schema) {
  const Json* properties = find(schema, "properties");
  const Json* patterns = find(schema, "patternProperties");
  const Json* additional = find(schema, "additionalProperties");
  const std::optional<AllOf> scope = scope_of(schema, "unevaluatedProperties");
  if (scope) additional = find(schema, "unevaluatedProperties");
  shape.mentions_other_keys |= patterns != nullptr || additional != nullptr;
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
    const Dfa inside = Dfa::of_regex(parse_regex(pattern), work_);
    const Dfa outside = inside.negated(work_);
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

Dfa SchemaReader::keys_of(const AllOf& conjunction, int depth) {
  if (!conjunction.choices.empty()) {
    if (depth == kDeepestChoice) fail_too_large();
    Dfa any = Dfa::of_texts({}, work_);
    for (const AllOf& each : alternatives(conjunction)) any = any.united(keys_of(each, depth + 1), work_);
    return any;
  }
  const ValueShape shape = outer_shape(conjunction);
  if (!shape.literals && (shape.types & kStringType) != 0)
    return strings_of(shape, Dfa::of_lengths(shape.length, work_));
  std::vector<std::string_view> texts;
  for (const Json* literal : shape.literals.value_or(std::vector<const Json*>())) {
    if (literal->is_string()) texts.push_back(text_of(*literal));
  }
  return Dfa::of_texts(std::move(texts), work_);
}

void SchemaReader::read_property_names(ValueShape& shape, const Json& names) {
  shape.mentions_other_keys = true;
  AllOf conjunction;
  add(conjunction, names);
  if (std::exchange(reads_keys_, true)) fail_too_large();  // A `oneOf` among them has led back here.
  attempt(names, [&] {
    const Dfa keys = keys_of(conjunction, 0);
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

void SchemaReader::read_properties(ValueShape& shape, const AllOf& conjunction) {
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

ValueShape SchemaReader::shape(const AllOf& conjunction) {
  ValueShape shape = outer_shape(conjunction);
  if ((shape.types & kArrayType) != 0) read_items(shape, conjunction);
  if ((shape.types & kObjectType) != 0) read_properties(shape, conjunction);
  const bool has_inner_rules = !shape.properties.empty() || shape.mentions_other_keys || !shape.first_items.empty() ||
                               !shape.other_items.is_open();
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
