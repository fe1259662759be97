#pragma once

// Reads a JSON schema one level at a time, with its references followed and its `allOf` merged.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "grammar/notation.h"
#include "grammar/number_range.h"

namespace plimsoll::grammar {

using Types = uint8_t;
constexpr Types kNullType = 1;
constexpr Types kBooleanType = 2;
constexpr Types kIntegerType = 4;
constexpr Types kFractionType = 8;  ///< With kIntegerType, JSON Schema's "number".
constexpr Types kStringType = 16;
constexpr Types kArrayType = 32;
constexpr Types kObjectType = 64;
constexpr Types kAllTypes = 127;

/// Parts of a document that must all hold for one value. Empty allows anything.
struct Conjunction {
  std::vector<const Json*> schemas;
  std::vector<const Json*> choices;  ///< Lists of which one member must hold.

  bool is_open() const { return schemas.empty() && choices.empty(); }
  bool operator<(const Conjunction& other) const {
    return schemas != other.schemas ? schemas < other.schemas : choices < other.choices;
  }
};

struct Counts {
  uint16_t least = 0;
  uint16_t most = kUnbounded;

  bool is_open() const { return least == 0 && most == kUnbounded; }
};

struct Property {
  std::string_view name;
  Conjunction value;
  bool required = false;
};

/// What a conjunction without choices allows. It points into the document.
struct Shape {
  Types types = kAllTypes;
  std::optional<std::vector<const Json*>> literals;  ///< If set, all that is allowed.

  Counts length;
  std::optional<std::string_view> pattern;
  std::string_view format;

  Fixed low = -kLargestFixed;
  Fixed high = kLargestFixed;
  Fixed multiple = 0;

  Counts item_count;
  std::vector<Conjunction> first_items;
  Conjunction other_items;

  std::vector<Property> properties;
  Counts property_count;  ///< These three apply if no property is named.
  Conjunction keys;
  Conjunction other_values;
};

/// Throws kUsage for a schema that is malformed or too large.
class SchemaReader {
 public:
  /// Unless `strict`, a keyword that cannot be enforced is passed over. `work` is shared by a request's schemas.
  SchemaReader(const Json& document, bool strict, uint64_t& work) : document_(document), strict_(strict), work_(work) {}

  Conjunction root();
  /// The members of the first choice, each with all else that must hold.
  std::vector<Conjunction> alternatives(const Conjunction& conjunction);
  /// Leaves the choices out of account.
  Shape shape(const Conjunction& conjunction);
  /// Every type that a value may have, and perhaps more.
  Types possible_types(const Conjunction& conjunction, int depth = 0);

  /// Throws if strict.
  void refuse(std::string_view keyword, std::string_view circumstance = "") const;
  bool strict() const { return strict_; }

 private:
  void spend(uint64_t steps);
  const Json* find(const Json& schema, std::string_view key);
  const Json& resolve(const Json& reference);
  void add(Conjunction& conjunction, const Json& schema, int depth = 0);
  void read_keyword(Shape& shape, std::string_view keyword, const Json& value, const Json& schema);
  void read_literals(Shape& shape, std::vector<const Json*> literals);
  void read_items(Shape& shape, const Conjunction& conjunction);
  void read_properties(Shape& shape, const Conjunction& conjunction);
  void filter_literals(Shape& shape);
  void check_exclusive(const std::vector<Conjunction>& alternatives);
  bool are_exclusive(const Shape& one, const Shape& other, bool by_properties);

  const Json& document_;
  bool strict_;
  uint64_t& work_;
  std::vector<const Json*> exclusive_choices_;  ///< Those of `oneOf`.
};

Types type_of(const Json& value);
std::string write_value(const Json& value, const Notation& notation);

}  // namespace plimsoll::grammar
