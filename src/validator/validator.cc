// valijson's own reader of schemas knows draft 7 only, and gives patterns to std::regex, which has no limits. So its
// constraints are made here, a keyword at a time as the value is walked, which also bounds recursion and memory.

#include "validator/validator.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <functional>
#include <nlohmann/json.hpp>
#include <set>
#include <valijson/adapters/nlohmann_json_adapter.hpp>
#include <valijson/constraints/concrete_constraints.hpp>
#include <valijson/validation_results.hpp>
#include <valijson/validator.hpp>

#include "base/fail.h"
#include "base/json_sax.h"
#include "base/utf8.h"
#include "grammar/number_range.h"
#include "grammar/references.h"
#include "grammar/string_formats.h"
#include "validator/pattern.h"

namespace plimsoll::validator {
namespace {

namespace rules = valijson::constraints;
using AnyValue = valijson::adapters::Adapter;
using Value = valijson::adapters::NlohmannJsonAdapter;

constexpr size_t kMostSchemaValues = 8192;
constexpr size_t kMostTextValues = 16384;
constexpr int kDeepestText = 128;
constexpr int kDeepestSchema = 128;
constexpr size_t kMostOpenSubschemas = 2048;
constexpr uint64_t kMostWork = 4'000'000;

struct WorkLimitExceeded : std::exception {};

/// Counts values and depth without building anything.
class SizeCheck : public JsonSax<SizeCheck> {
 public:
  explicit SizeCheck(size_t most_values) : values_left_(most_values) {}

  bool scalar(const Json& /*value*/) { return values_left_-- > 0; }
  bool string(std::string& /*text*/) { return scalar({}); }
  static bool key(std::string& /*text*/) { return true; }
  bool open(bool /*is_array*/) { return ++depth_ <= kDeepestText && scalar({}); }
  bool close(bool /*is_array*/) { return --depth_ >= 0; }
  bool parse_error(size_t /*at*/, const std::string& /*token*/, const Json::exception& error) {
    constexpr int kNumberOverflow = 406;
    is_malformed = error.id != kNumberOverflow;
    return false;
  }

  bool is_malformed = false;

 private:
  size_t values_left_;
  int depth_ = 0;
};

/// valijson takes every integer for a signed one, and compares numbers as doubles. True if that may lose digits.
bool prepare_numbers(nlohmann::json& value) {
  if (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX) value = value.get<double>();
  if (!value.is_structured()) return value.is_number() && std::abs(value.get<double>()) >= 0x1p53;
  bool is_inexact = false;
  for (nlohmann::json& inner : value) is_inexact |= prepare_numbers(inner);
  return is_inexact;
}

/// A constraint that calls back. `step` is the key or index by which valijson came to the value, if it did by one.
class CallbackConstraint : public rules::PolyConstraint {
 public:
  using Test = std::function<bool(const Value& value, std::optional<std::string_view> step)>;
  explicit CallbackConstraint(Test test) : test_(std::move(test)) {}

  bool validate(const AnyValue& target, const std::vector<std::string>& context,
                valijson::ValidationResults* /*results*/) const override {
    const std::string_view last = context.back();  // "[key]", after "<root>".
    return test_(dynamic_cast<const Value&>(target),
                 context.size() > 1 ? std::optional(last.substr(1, last.size() - 2)) : std::nullopt);
  }

 private:
  Constraint* cloneInto(void* memory) const override { return new (memory) CallbackConstraint(*this); }
  size_t sizeOf() const override { return sizeof(CallbackConstraint); }

  Test test_;
};

const Json::object_t& members_of(const Json& value) { return value.get_ref<const Json::object_t&>(); }
const Json::array_t& items_of(const Json& value) { return value.get_ref<const Json::array_t&>(); }
const std::string& text_of(const Json& value) { return value.get_ref<const std::string&>(); }

class SchemaValidator {
 public:
  SchemaValidator(const Json& schema, bool has_inexact_numbers)
      : schema_(schema), has_inexact_numbers_(has_inexact_numbers) {}

  std::optional<std::string> first_violation(const Value& value) {
    if (holds(schema_, value)) return std::nullopt;
    const Json& part = *violation_->part;
    const std::string place = references_.path_of(part);
    const std::string start =
        fmt::format("does not match its schema: {}",
                    violation_->path.empty() ? "it" : "the value at " + printable(violation_->path, 300));
    if (part == false) return fmt::format("{} is not allowed by {}", start, printable(place, 300));
    return fmt::format("{} breaks {}, which is {}", start, printable(place, 300), printable(dump_json(part, -1), 80));
  }

 private:
  struct Violation {
    std::string path;
    const Json* part;
  };
  /// One keyword as it is applied, with the subschemas that its constraint points to.
  struct Keyword {
    std::string_view name;
    const Json& argument;
    const Json& schema;
    const Value& value;
    std::deque<valijson::Subschema> subschemas;
  };

  void spend(uint64_t steps) {
    if ((work_ += steps) > kMostWork) throw WorkLimitExceeded();
  }

  bool assume_valid() {
    ++assumptions_;
    return true;
  }

  /// Of the ways in which a value fails, the deepest says most.
  bool record_violation(const Json& part) {
    if (!violation_ || std::ranges::count(path_, '/') > std::ranges::count(violation_->path, '/'))
      violation_ = {path_, &part};
    return false;
  }

  bool holds(const Json& schema, const Value& value, std::optional<std::string_view> step = std::nullopt) {
    spend(4 + schema.size() + path_.size() / 64);
    if (depth_ == kDeepestSchema) return assume_valid();
    const size_t path_size = path_.size();
    if (step) path_ += grammar::pointer_step(*step);
    ++depth_;
    const bool is_valid = schema.is_object()
                              ? std::ranges::all_of(members_of(schema),
                                                    [&](const auto& member) {
                                                      Keyword keyword{member.first, member.second, schema, value};
                                                      return meets(keyword);
                                                    })
                              : schema != false || record_violation(schema);
    --depth_;
    path_.resize(path_size);
    return is_valid;
  }

  bool meets(Keyword& keyword) {
    const std::optional<Violation> earlier = std::exchange(violation_, std::nullopt);
    const uint64_t assumptions = assumptions_;
    bool is_met = true;
    try {
      is_met = meets_logic(keyword) && meets_value(keyword) && (!keyword.value.isArray() || meets_array(keyword)) &&
               (!keyword.value.isObject() || meets_object(keyword));
    } catch (const Json::exception&) {
      assume_valid();  // The argument has the wrong type.
    }
    open_subschemas_ -= keyword.subschemas.size();
    // These can fail because a subschema was only assumed to hold.
    const bool negates =
        keyword.name == "not" || keyword.name == "oneOf" || keyword.name == "if" || keyword.name == "contains";
    is_met |= negates && assumptions_ != assumptions;
    if (keyword.name == "contains" || keyword.name == "propertyNames") violation_.reset();
    if (!is_met) record_violation(keyword.argument);
    if (is_met || (earlier && std::ranges::count(earlier->path, '/') >= std::ranges::count(violation_->path, '/')))
      violation_ = earlier;
    return is_met;
  }

  const valijson::Subschema* subschema(Keyword& keyword, CallbackConstraint::Test test) {
    spend(4);
    if (++open_subschemas_ > kMostOpenSubschemas) throw WorkLimitExceeded();
    keyword.subschemas.emplace_back().addConstraint(CallbackConstraint(std::move(test)));
    return &keyword.subschemas.back();
  }

  /// A null schema allows anything.
  const valijson::Subschema* subschema(Keyword& keyword, const Json* schema) {
    return subschema(keyword, [this, schema](const Value& value, auto step) {
      return schema == nullptr || holds(*schema, value, step);
    });
  }

  static bool passes(const rules::Constraint& constraint, const Value& value) {
    valijson::Subschema schema;
    schema.addConstraint(constraint);
    return valijson::Validator().validate(schema, value, nullptr);
  }

  /// Whether the schema holds, where it is no fault if it does not.
  bool holds_silently(const Json& schema, const Value& value) {
    std::optional<Violation> earlier = violation_;
    const bool result = holds(schema, value);
    violation_ = std::move(earlier);
    return result;
  }

  template <class Constraint>
  bool meets_list(Keyword& keyword) {
    Constraint constraint;
    for (const Json& member : items_of(keyword.argument)) constraint.addSubschema(subschema(keyword, &member));
    return passes(constraint, keyword.value);
  }

  bool meets_logic(Keyword& keyword) {
    const auto& [name, argument, schema, value, subschemas] = keyword;
    if (name == "$ref") {
      const Json* target = references_.resolve(argument);
      return target != nullptr ? holds(*target, value) : assume_valid();
    }
    if (name == "$dynamicRef" || name == "$recursiveRef") return assume_valid();
    if (name == "allOf") return meets_list<rules::AllOfConstraint>(keyword);
    if (name == "anyOf") return meets_list<rules::AnyOfConstraint>(keyword);
    if (name == "oneOf") return meets_list<rules::OneOfConstraint>(keyword);
    if (name == "not") {
      rules::NotConstraint constraint;
      constraint.setSubschema(subschema(keyword, &argument));
      return passes(constraint, value);
    }
    if (name != "if") return true;
    rules::ConditionalConstraint constraint;
    constraint.setIfSubschema(
        subschema(keyword, [&](const Value& same, auto) { return holds_silently(keyword.argument, same); }));
    constraint.setThenSubschema(subschema(keyword, find_member(schema, "then")));
    constraint.setElseSubschema(subschema(keyword, find_member(schema, "else")));
    return passes(constraint, value);
  }

  bool meets_value(Keyword& keyword) {
    const auto& [name, argument, schema, value, subschemas] = keyword;
    if (name == "type") return has_type(argument, value);
    if (name == "const") return equals(argument, value);
    if (name == "enum")
      return std::ranges::any_of(items_of(argument), [&](const Json& each) { return equals(each, keyword.value); });
    if (value.isNumber()) return meets_number(keyword);
    if (!value.isString()) return true;
    if (name == "pattern") return matches(text_of(argument), value.getString()).value_or(true);
    if (name == "format") {
      const grammar::StringFormat* format = grammar::find_string_format(text_of(argument));
      return format == nullptr || (grammar::Counts{0, format->longest}.holds(value.getString().size()) &&
                                   matches(format->pattern, value.getString()).value_or(true));
    }
    if (name != "minLength" && name != "maxLength") return true;
    // valijson's count stops at U+0000.
    const auto length = static_cast<double>(count_code_points(value.getString()));
    spend(static_cast<uint64_t>(length) / 16);
    return name == "minLength" ? length >= argument.get<double>() : length <= argument.get<double>();
  }

  bool has_type(const Json& names, const Value& value) {
    const bool is_whole = value.isNumber() && std::trunc(value.getNumber()) == value.getNumber();
    rules::TypeConstraint constraint;
    for (const Json& each : names) {  // A lone name iterates as a list of one.
      const std::string& name = text_of(each);
      static const std::set<std::string> known = {"null", "boolean", "integer", "number", "string", "array", "object"};
      if (!known.contains(name)) return assume_valid();
      constraint.addNamedType(name == "integer" && is_whole ? rules::TypeConstraint::kNumber
                                                            : rules::TypeConstraint::jsonTypeFromString(name));
    }
    return passes(constraint, value);
  }

  bool equals(const Json& constant, const Value& value) {
    const std::string text = dump_json(constant, -1);
    spend(2 + text.size() / 4 + (value.isString() ? value.getString().size() / 64 : 0));
    nlohmann::json plain = nlohmann::json::parse(text);
    if (prepare_numbers(plain)) assume_valid();
    return Value(plain).equalTo(value, true);
  }

  bool meets_number(Keyword& keyword) {
    const auto& [name, argument, schema, value, subschemas] = keyword;
    if (name == "multipleOf")
      return !(argument.get<double>() > 0) || grammar::is_multiple(value.getNumber(), argument.get<double>());
    const bool is_lower = name == "minimum" || name == "exclusiveMinimum";
    if ((!is_lower && name != "maximum" && name != "exclusiveMaximum") || argument.is_boolean()) return true;
    const Json* flag = find_member(schema, is_lower ? "exclusiveMinimum" : "exclusiveMaximum");  // Draft 4's.
    const double bound = argument.get<double>();
    bool is_exclusive = name[0] == 'e' || (flag != nullptr && *flag == true);
    if (std::abs(bound) >= 0x1p53 && bound == value.getNumber()) is_exclusive = !assume_valid();
    if (is_lower) {
      rules::MinimumConstraint constraint;
      constraint.setMinimum(bound);
      constraint.setExclusiveMinimum(is_exclusive);
      return passes(constraint, value);
    }
    rules::MaximumConstraint constraint;
    constraint.setMaximum(bound);
    constraint.setExclusiveMaximum(is_exclusive);
    return passes(constraint, value);
  }

  std::optional<bool> matches(std::string_view pattern, std::string_view text) {
    const std::optional<bool> found = contains_match(pattern, text, work_);
    spend(1);
    if (!found) assume_valid();
    return found;
  }

  bool meets_array(Keyword& keyword) {
    const auto& [name, argument, schema, value, subschemas] = keyword;
    const size_t size = value.getArraySize();
    if (name == "minItems") return static_cast<double>(size) >= argument.get<double>();
    if (name == "maxItems") return static_cast<double>(size) <= argument.get<double>();
    if (name == "uniqueItems" && argument == true) {
      spend(size * size / 16);
      return passes(rules::UniqueItemsConstraint(), value) || (has_inexact_numbers_ && assume_valid());
    }
    if (name == "contains") {
      const auto count = static_cast<double>(contained(argument, value).size());
      return count >= schema.value("minContains", 1.0) && count <= schema.value("maxContains", HUGE_VAL);
    }
    if (name == "unevaluatedItems") return meets_unevaluated(keyword);
    const Json* prefix = find_member(schema, "prefixItems");
    if (name != (prefix != nullptr ? "prefixItems" : "items")) return true;
    if (!argument.is_array()) {
      rules::SingularItemsConstraint constraint;
      constraint.setItemsSubschema(subschema(keyword, &argument));
      return passes(constraint, value);
    }
    rules::LinearItemsConstraint constraint;
    for (const Json& item : argument) constraint.addItemSubschema(subschema(keyword, &item));
    constraint.setAdditionalItemsSubschema(
        subschema(keyword, find_member(schema, prefix != nullptr ? "items" : "additionalItems")));
    return passes(constraint, value);
  }

  std::vector<size_t> contained(const Json& schema, const Value& array) {
    std::vector<size_t> indexes;
    size_t index = 0;
    for (const Value& item : array.getArray()) {
      if (holds_silently(schema, item)) indexes.push_back(index);
      ++index;
    }
    return indexes;
  }

  bool meets_object(Keyword& keyword) {
    const auto& [name, argument, schema, value, subschemas] = keyword;
    const auto size = static_cast<double>(value.getObjectSize());
    if (name == "minProperties") return size >= argument.get<double>();
    if (name == "maxProperties") return size <= argument.get<double>();
    if (name == "required") return has_keys(argument, value);
    if (name == "unevaluatedProperties") return meets_unevaluated(keyword);
    if (name == "dependentRequired" || name == "dependentSchemas" || name == "dependencies") {
      return std::ranges::all_of(members_of(argument), [&](const auto& rule) {
        if (!has_key(keyword.value, rule.first)) return true;
        return rule.second.is_array() ? has_keys(rule.second, keyword.value) : holds(rule.second, keyword.value);
      });
    }
    if (name != "properties" && name != "patternProperties" && name != "additionalProperties" &&
        name != "propertyNames")
      return true;
    // Every member counts as additional to valijson, since it would match patterns itself.
    rules::PropertiesConstraint constraint;
    constraint.setAdditionalPropertiesSubschema(subschema(
        keyword, [&](const Value& member, auto key) { return member_meets(keyword, std::string(*key), member); }));
    return passes(constraint, value);
  }

  bool has_key(const Value& object, const std::string& key) {
    spend(1 + key.size() / 64);
    const auto members = object.getObject();
    return members.find(key) != members.end();
  }

  bool has_keys(const Json& keys, const Value& object) {
    return std::ranges::all_of(items_of(keys), [&](const Json& key) { return has_key(object, text_of(key)); });
  }

  bool member_meets(const Keyword& keyword, const std::string& key, const Value& member) {
    spend(1 + keyword.argument.size() / 8 + key.size() / 16);
    if (keyword.name == "additionalProperties")
      return is_declared(keyword.schema, key) || holds(keyword.argument, member, key);
    if (keyword.name == "propertyNames") return holds(keyword.argument, Value(nlohmann::json(key)));
    if (keyword.name == "properties")
      return !keyword.argument.contains(key) || holds(keyword.argument[key], member, key);
    return std::ranges::all_of(members_of(keyword.argument), [&](const auto& rule) {
      return !matches(rule.first, key).value_or(false) || holds(rule.second, member, key);
    });
  }

  bool is_declared(const Json& schema, const std::string& key) {
    const Json* named = find_member(schema, "properties");
    const Json* patterns = find_member(schema, "patternProperties");
    spend(1 + schema.size() / 8 + (named != nullptr ? named->size() / 8 : 0));
    return (named != nullptr && named->contains(key)) ||
           (patterns != nullptr && std::ranges::any_of(members_of(*patterns), [&](const auto& rule) {
              return matches(rule.first, key).value_or(true);
            }));
  }

  bool meets_unevaluated(const Keyword& keyword) {
    const uint64_t assumptions = assumptions_;
    std::vector<bool> evaluated(keyword.value.isArray() ? keyword.value.getArraySize() : keyword.value.getObjectSize());
    mark_evaluated(keyword.schema, keyword.value, evaluated, 0);
    if (assumptions_ != assumptions) return true;
    size_t index = 0;
    if (keyword.value.isArray()) {
      return keyword.value.applyToArray([&](const AnyValue& item) {
        const size_t own = index++;
        return evaluated[own] || holds(keyword.argument, dynamic_cast<const Value&>(item), std::to_string(own));
      });
    }
    return keyword.value.applyToObject([&](const std::string& key, const AnyValue& member) {
      return evaluated[index++] || holds(keyword.argument, dynamic_cast<const Value&>(member), key);
    });
  }

  /// Marks the items or members that the schema speaks of, itself or through subschemas that hold.
  void mark_evaluated(const Json& schema, const Value& value, std::vector<bool>& evaluated, int depth) {
    spend(1 + schema.size() + evaluated.size());
    if (!schema.is_object() || (depth == kDeepestSchema / 8 && assume_valid())) return;
    const auto follow = [&](const Json* inner) {
      const bool is_met = inner != nullptr && holds_silently(*inner, value);
      if (is_met) mark_evaluated(*inner, value, evaluated, depth + 1);
      return is_met;
    };
    size_t first_ones = 0;
    for (const auto& [name, argument] : members_of(schema)) {
      if (name == "allOf" || name == "anyOf" || name == "oneOf") {
        for (const Json& member : argument) follow(&member);
      } else if (name == "if") {
        follow(find_member(schema, follow(&argument) ? "then" : "else"));
      } else if (name == "$ref" || name == "$dynamicRef" || name == "$recursiveRef") {
        if (name != "$ref" || !follow(references_.resolve(argument))) assume_valid();
      } else if (value.isObject() && name == "dependentSchemas") {
        for (const auto& rule : members_of(argument)) follow(has_key(value, rule.first) ? &rule.second : nullptr);
      } else if (value.isObject()) {
        if (name == "additionalProperties" || (name == "unevaluatedProperties" && depth > 0)) first_ones = SIZE_MAX;
      } else if (name == "contains") {
        for (const size_t index : contained(argument, value)) evaluated[index] = true;
      } else if (name == "prefixItems" || name == "items" || name == "additionalItems" ||
                 (name == "unevaluatedItems" && depth > 0)) {
        first_ones = std::max(first_ones, argument.is_array() ? argument.size() : SIZE_MAX);
      }
    }
    std::fill_n(evaluated.begin(), std::min(first_ones, evaluated.size()), true);
    if (!value.isObject()) return;
    size_t index = 0;
    for (const auto& member : value.getObject()) {
      if (is_declared(schema, member.first)) evaluated[index] = true;
      ++index;
    }
  }

  const Json& schema_;
  bool has_inexact_numbers_;
  uint64_t work_ = 0;
  grammar::References references_{schema_, work_};
  uint64_t assumptions_ = 0;  ///< How often something was assumed to hold.
  int depth_ = 0;
  size_t open_subschemas_ = 0;
  std::string path_;
  std::optional<Violation> violation_;
};

}  // namespace

std::optional<std::string> find_fault(std::string_view schema, std::string_view text) {
  if (schema.size() > kLongestText || text.size() > kLongestText) return std::nullopt;
  SizeCheck text_size(kMostTextValues);
  SizeCheck schema_size(kMostSchemaValues);
  if (!Json::sax_parse(text, &text_size) || !Json::sax_parse(schema, &schema_size)) {
    return text_size.is_malformed ? std::optional<std::string>("is not valid JSON") : std::nullopt;
  }
  nlohmann::json value = nlohmann::json::parse(text);
  const bool has_inexact_numbers = prepare_numbers(value);
  try {
    return SchemaValidator(parse_json(schema, "the schema"), has_inexact_numbers).first_violation(Value(value));
  } catch (const WorkLimitExceeded&) {
    return std::nullopt;
  }
}

}  // namespace plimsoll::validator
