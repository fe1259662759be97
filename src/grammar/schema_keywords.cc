// Reads the keywords that concern a value itself: its type, its literals, its bounds and its patterns.

#include <algorithm>
#include <cmath>

#include "base/utf8.h"
#include "grammar/schema_reader.h"
#include "grammar/string_formats.h"

namespace plimsoll::grammar {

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

void SchemaReader::read_literals(ValueShape& shape, std::vector<const Json*> literals) {
  spend(8 * literals.size());
  if (shape.literals) {
    std::erase_if(literals, [&](const Json* a) {
      return std::ranges::none_of(*shape.literals, [&](const Json* b) { return are_equal(*a, *b); });
    });
  }
  shape.literals = std::move(literals);
}

void SchemaReader::read_keyword(ValueShape& shape, std::string_view keyword, const Json& value, const Json& schema) {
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

Dfa SchemaReader::strings_of(const ValueShape& shape, Dfa strings) {
  const auto narrow = [&](const Regex& regex) { strings = strings.intersected(Dfa::of_regex(regex, work_), work_); };
  for (const Json* name : shape.formats) {
    attempt(*name, [&] { narrow(parse_own_regex(find_string_format(text_of(*name))->pattern)); });
  }
  for (const Json* pattern : shape.patterns) attempt(*pattern, [&] { narrow(parse_regex(text_of(*pattern))); });
  return strings;
}

void SchemaReader::filter_literals(ValueShape& shape) {
  const Dfa strings = strings_of(shape);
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
      return !strings.has(text) || !shape.length.holds(count_code_points(text));
    }
    return literal->is_structured() &&
           !(literal->is_array() ? shape.item_count : shape.property_count).holds(literal->size());
  });
}

ValueShape SchemaReader::outer_shape(const AllOf& conjunction) {
  if (conjunction.is_closed()) return {.types = 0};
  ValueShape shape;
  spend(kWorkOfKeeping);
  for (const Json* schema : conjunction.schemas) {
    spend(schema->size());
    for (const auto& [keyword, value] : members_of(*schema)) read_keyword(shape, keyword, value, *schema);
  }
  if (shape.literals) filter_literals(shape);
  return shape;
}

}  // namespace plimsoll::grammar
