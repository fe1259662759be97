#include "grammar/schema.h"

#include <algorithm>

#include "base/fail.h"
#include "grammar/regex.h"

namespace plimsoll::grammar {
namespace {

constexpr size_t kMostRules = 8192;
constexpr uint16_t kLongestIndent = 40;  // Bounded, or a model that is unsure writes white space for ever.
constexpr int kMostMultiples = 1000;

uint16_t one_fewer(uint16_t count) { return count == kUnbounded || count == 0 ? count : count - 1; }

}  // namespace

SchemaCompiler::SchemaCompiler(Builder& builder) : builder_(builder) {
  const NodeId indent = builder.repeat(builder.byte(bytes_of(" \t"), kReturn), 0, kLongestIndent, kReturn);
  space_ = builder.either(builder.literal("\n", indent), builder.either(builder.literal(" ", kReturn), kReturn));
  json_character_ = add_any_json_character(builder, kReturn);
  any_integer_ = add_number_range(builder, INT64_MIN * kFixedOne, INT64_MAX * kFixedOne, true, kReturn);

  const NodeId digit = builder.byte(byte_range('0', '9'), kReturn);
  const NodeId power = builder.repeat(digit, 1, 2, kReturn);
  const NodeId exponent = builder.byte(bytes_of("eE"), builder.either(power, builder.byte(bytes_of("+-"), power)));
  const NodeId end = builder.either(exponent, kReturn);
  const NodeId fraction = builder.either(builder.literal(".", builder.repeat(digit, 1, 17, end)), end);
  any_number_ = builder.either(builder.call(any_integer_, fraction), builder.literal("-0", fraction));
}

NodeId SchemaCompiler::add(const Json* schema, bool strict, Types types, const Notation& notation) {
  std::optional<SchemaReader> reader;
  if (schema != nullptr) reader.emplace(*schema, strict, work_);
  // Rules are shared between schemas only where the conjunction is empty, and those need no reader.
  const NodeId start = rule(reader ? reader->root() : Conjunction(), types, notation);
  while (!undefined_.empty()) {
    const Rules::const_iterator next = undefined_.back();
    undefined_.pop_back();
    builder_.define(next->second, define(reader ? &*reader : nullptr, next->first));
  }
  return start;
}

NodeId SchemaCompiler::rule(const Conjunction& conjunction, Types types, const Notation& notation) {
  const auto [entry, is_new] = rules_.try_emplace({conjunction, types, &notation});
  if (is_new) {
    if (rules_.size() > kMostRules) fail_too_large();
    entry->second = builder_.reserve();
    undefined_.emplace_back(entry);
  }
  return entry->second;
}

NodeId SchemaCompiler::define(SchemaReader* reader, const Key& key) {
  const Conjunction& conjunction = std::get<Conjunction>(key);
  const Notation& notation = *std::get<const Notation*>(key);
  Types types = std::get<Types>(key);
  NodeId ways = kNever;
  const auto allow = [&](NodeId way) { ways = builder_.either(ways, way); };
  if (!conjunction.choices.empty()) {
    for (const Conjunction& alternative : reader->alternatives(conjunction)) allow(rule(alternative, types, notation));
    return ways;
  }
  const Shape shape = conjunction.schemas.empty() ? Shape() : reader->shape(conjunction);
  types &= shape.types;
  if (shape.literals) {
    for (const Json* literal : *shape.literals) {
      if ((type_of(*literal) & types) != 0) allow(builder_.literal(write_value(*literal, notation), kReturn));
    }
    return ways;
  }
  if (types == kAllTypes && !shape.properties.empty()) types = kObjectType;  // What its writer meant.
  if ((types & kNullType) != 0) allow(word("null", "None", notation));
  if ((types & kBooleanType) != 0) {
    allow(word("true", "True", notation));
    allow(word("false", "False", notation));
  }
  if ((types & kIntegerType) != 0) allow(number(reader, shape, (types & kFractionType) == 0));
  if ((types & kStringType) != 0) allow(string(reader, shape, notation));
  if ((types & kArrayType) != 0) allow(array(shape, notation));
  if ((types & kObjectType) != 0)
    allow(shape.properties.empty() ? dictionary(shape, notation) : record(shape, notation));
  return ways;
}

NodeId SchemaCompiler::space(const Notation& notation, NodeId next) {
  return notation.spaced ? builder_.call(space_, next) : next;
}

NodeId SchemaCompiler::separator(const Notation& notation, NodeId next) {
  return builder_.literal(notation.separator, space(notation, next));
}

NodeId SchemaCompiler::word(std::string_view json, std::string_view python, const Notation& notation) {
  const NodeId usual = builder_.literal(json, kReturn);
  return notation.python_words ? builder_.either(usual, builder_.literal(python, kReturn)) : usual;
}

NodeId SchemaCompiler::number(SchemaReader* reader, const Shape& shape, bool integers_only) {
  if (shape.multiple > kFixedOne) {
    const Fixed first = next_multiple(shape.low, shape.multiple);
    if ((shape.high - first) / shape.multiple < kMostMultiples) {
      NodeId ways = kNever;
      for (Fixed value = first; value <= shape.high; value += shape.multiple) {
        ways = builder_.either(ways, add_number_range(builder_, value, value, true, kReturn));
      }
      return ways;
    }
    reader->refuse("multipleOf", "unless `minimum` and `maximum` leave at most 1000 multiples");
  }
  integers_only |= shape.multiple != 0;
  if (shape.low == -kLargestFixed && shape.high == kLargestFixed) return integers_only ? any_integer_ : any_number_;
  return add_number_range(builder_, shape.low, shape.high, integers_only, kReturn);
}

/// The text of a string, as a part to call.
NodeId SchemaCompiler::characters(SchemaReader* reader, const Shape& shape, bool escaped) {
  const Escaping escaping = escaped ? Escaping::kJson : Escaping::kNone;
  if (shape.pattern) {
    std::optional<Regex> regex;
    try {
      regex = parse_regex(*shape.pattern);
    } catch (const Error&) {
      if (reader->strict()) throw;
    }
    if (regex && limit_length(*regex, shape.length.least, shape.length.most))
      return add_regex(builder_, *regex, escaping, kReturn);
    reader->refuse("pattern", "beside `minLength` or `maxLength` unless it is anchored and has one repeat");
  } else if (const std::string_view pattern = format_pattern(shape.format); !pattern.empty()) {
    Regex regex = parse_regex(pattern);
    if (shape.length.is_open()) {
      NodeId& shared = formats_[{pattern, escaped}];
      if (shared == kNever) shared = add_regex(builder_, regex, escaping, kReturn);
      return shared;
    }
    if (limit_length(regex, shape.length.least, shape.length.most))
      return add_regex(builder_, regex, escaping, kReturn);
    reader->refuse("format", "beside this `minLength` or `maxLength`");
  }
  const NodeId character =
      escaped ? json_character_ : add_character(builder_, {{0, kLastCharacter}}, escaping, kReturn);
  return builder_.repeat(character, shape.length.least, shape.length.most, kReturn);
}

NodeId SchemaCompiler::string(SchemaReader* reader, const Shape& shape, const Notation& notation) {
  if (notation.string_close.empty()) {
    return builder_.literal("\"", builder_.call(characters(reader, shape, true), builder_.literal("\"", kReturn)));
  }
  const bool is_free = shape.length.is_open() && !shape.pattern && format_pattern(shape.format).empty();
  const NodeId text =
      is_free ? builder_.text_until(notation.string_close, kNever, kReturn) : characters(reader, shape, false);
  if (notation.string_open.empty()) return text;
  return builder_.literal(notation.string_open, builder_.call(text, builder_.literal(notation.string_close, kReturn)));
}

NodeId SchemaCompiler::array(const Shape& shape, const Notation& notation) {
  const Counts count = shape.item_count;
  const auto item = [&](size_t index, NodeId next) {
    const Conjunction& value = index < shape.first_items.size() ? shape.first_items[index] : shape.other_items;
    const NodeId start = builder_.call(rule(value, kAllTypes, notation.of_members()), next);
    return index == 0 ? start : separator(notation, start);
  };
  const NodeId close = builder_.literal("]", kReturn);
  const NodeId end = space(notation, close);
  // The first item and those with schemas of their own are spelled out, and the rest are counted.
  const size_t spelled = std::min<size_t>(std::max<size_t>(shape.first_items.size(), 1), count.most);
  const auto least = static_cast<uint16_t>(count.least > spelled ? count.least - spelled : 0);
  const auto most = static_cast<uint16_t>(count.most == kUnbounded ? kUnbounded : count.most - spelled);
  NodeId rest = builder_.repeat(item(spelled, kReturn), least, most, spelled == 0 ? close : end);
  for (size_t index = spelled; index-- > 0;) {
    rest = item(index, rest);
    if (index >= count.least) rest = builder_.either(rest, index == 0 ? close : end);
  }
  return builder_.literal("[", space(notation, rest));
}

NodeId SchemaCompiler::member_value(const Conjunction& value, const Notation& notation, NodeId next) {
  const NodeId start =
      builder_.call(rule(value, kAllTypes, notation.of_members()), builder_.literal(notation.after_value, next));
  return notation.spaced && notation.quotes_keys() ? builder_.either(start, builder_.literal(" ", start)) : start;
}

/// Named properties, in the schema's order.
NodeId SchemaCompiler::record(const Shape& shape, const Notation& notation) {
  const NodeId close = builder_.literal(notation.close, kReturn);
  NodeId end = space(notation, close);  // Until a required property is met, going backwards.
  NodeId members = kNever;              // Those that may come next.
  for (size_t i = shape.properties.size(); i-- > 0;) {
    const Property& property = shape.properties[i];
    const std::string key = notation.quotes_keys()
                                ? json_string(property.name) + ":"
                                : fmt::format("{}{}{}", notation.before_key, property.name, notation.after_key);
    const NodeId after = builder_.either(separator(notation, members), end);
    if (property.required) members = end = kNever;
    members = builder_.either(builder_.literal(key, member_value(property.value, notation, after)), members);
  }
  return builder_.literal(notation.open, space(notation, builder_.either(members, end != kNever ? close : kNever)));
}

NodeId SchemaCompiler::dictionary(const Shape& shape, const Notation& notation) {
  const NodeId value = member_value(shape.other_values, notation, kReturn);
  NodeId member = kNever;
  if (notation.quotes_keys()) {
    member = builder_.call(rule(shape.keys, kStringType, kJsonNotation), builder_.literal(":", value));
  } else if (!notation.string_open.empty() && !shape.keys.is_open()) {
    member = builder_.call(rule(shape.keys, kStringType, notation), builder_.literal(notation.after_key, value));
  } else if (shape.keys.is_open()) {
    const ByteSet letter = byte_range('a', 'z') | byte_range('A', 'Z') | byte_range('0', '9') | bytes_of("_-");
    const NodeId name =
        builder_.repeat(builder_.byte(letter, kReturn), 1, 64, builder_.literal(notation.after_key, value));
    member = builder_.literal(notation.before_key, name);
  }
  const Counts count = shape.property_count;
  const NodeId close = builder_.literal(notation.close, kReturn);
  const NodeId others = builder_.repeat(separator(notation, member), one_fewer(count.least), one_fewer(count.most),
                                        space(notation, close));
  const NodeId members =
      builder_.either(count.most > 0 ? builder_.call(member, others) : kNever, count.least == 0 ? close : kNever);
  return builder_.literal(notation.open, space(notation, members));
}

}  // namespace plimsoll::grammar
