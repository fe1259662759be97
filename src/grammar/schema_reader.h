#pragma once

// Reads a JSON schema one level at a time, with its references followed and its `allOf` merged.

#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "grammar/dfa.h"
#include "grammar/notation.h"
#include "grammar/number_range.h"
#include "grammar/references.h"
#include "grammar/string_formats.h"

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
struct AllOf {
  std::vector<const Json*> schemas;
  std::vector<const Json*> choices;  ///< Lists of which one member must hold.

  bool is_open() const { return schemas.empty() && choices.empty(); }
  /// Whether one of the schemas is `false`.
  bool is_closed() const;
  bool operator<(const AllOf& other) const {
    return schemas != other.schemas ? schemas < other.schemas : choices < other.choices;
  }
};

struct Property {
  std::string_view name;
  AllOf value;
  bool required = false;
};

/// Keys whose values must meet the same schemas, unless the key is that of a Property.
struct OtherProperties {
  Dfa keys;
  AllOf value;
};

/// What a conjunction without choices allows. It points into the document.
struct ValueShape {
  Types types = kAllTypes;
  std::optional<std::vector<const Json*>> literals;  ///< If set, all that is allowed.

  Counts length;
  std::vector<const Json*> patterns;
  std::vector<const Json*> formats;  ///< Without those that are only notes.

  NumberRange range;
  std::vector<const Json*> divisors;

  Counts item_count;
  std::vector<AllOf> first_items;
  AllOf other_items;

  std::vector<Property> properties;
  std::vector<OtherProperties> others;  ///< Empty if the object is closed.
  AllOf other_values;                   ///< What holds for all of those.
  bool mentions_other_keys = false;     ///< The schema speaks of them, rather than being silent.
  Counts property_count;
};

/// Throws kUsage for a schema that is malformed or too large. What it reads is never narrower than the schema.
class SchemaReader {
 public:
  /// Unless `strict`, a keyword that cannot be enforced is passed over. `work` is shared by a request's schemas.
  SchemaReader(const Json& document, bool strict, uint64_t& work)
      : document_(document), strict_(strict), work_(work), references_(document, work) {}

  AllOf root();
  /// The members of the first choice, each with all else that must hold.
  std::vector<AllOf> alternatives(const AllOf& conjunction);
  /// Leaves the choices out of account.
  ValueShape shape(const AllOf& conjunction);
  /// Every type that a value may have, and perhaps more.
  Types possible_types(const AllOf& conjunction, int depth = 0);

  /// The strings that meet the shape's patterns and formats, and are among `strings`.
  Dfa strings_of(const ValueShape& shape, Dfa strings = {});

  /// Throws if strict, with the path of `part`, which is the value of a keyword.
  void refuse(const Json& part, std::string_view reason = "");
  void spend(uint64_t steps);

 private:
  static constexpr uint64_t kWorkOfKeeping = 32;  // For each pointer in a conjunction, so that work bounds memory too.
  static constexpr int kDeepestChoice = 4;

  static const Json& false_schema();
  static bool is_true_schema(const Json& schema);
  void expect(bool holds, const Json& part, std::string_view what) const;
  /// False, after `refuse`, if `enforce` throws.
  bool attempt(const Json& part, const std::function<void()>& enforce);
  const Json* find(const Json& schema, std::string_view key);
  const Json::array_t& list_of(const Json& value);
  const Json::object_t& members_of(const Json& value) const;
  std::string_view text_of(const Json& value) const;
  Types named_types(const Json& names) const;
  void add(AllOf& conjunction, const Json& schema, int depth = 0);

  /// Without what concerns items and properties.
  ValueShape outer_shape(const AllOf& conjunction);
  void read_keyword(ValueShape& shape, std::string_view keyword, const Json& value, const Json& schema);
  void read_count(Counts& counts, std::string_view keyword, const Json& value);
  void read_literals(ValueShape& shape, std::vector<const Json*> literals);
  void filter_literals(ValueShape& shape);
  bool are_equal(const Json& one, const Json& other);
  std::optional<AllOf> scope_of(const Json& schema, std::string_view keyword);
  void read_items(ValueShape& shape, const AllOf& conjunction);

  void read_properties(ValueShape& shape, const AllOf& conjunction);
  void name_properties(ValueShape& shape, const AllOf& conjunction);
  void read_property_values(ValueShape& shape, const Json& schema);
  void read_property_names(ValueShape& shape, const Json& names);
  Dfa keys_of(const AllOf& conjunction, int depth);

  void check_exclusive(const Json& choice, const std::vector<AllOf>& alternatives);
  bool are_exclusive(const ValueShape& one, const ValueShape& other, bool by_properties);

  const Json& document_;
  bool strict_;
  uint64_t& work_;
  References references_;
  uint64_t unenforced_ = 0;
  bool reads_keys_ = false;
  std::vector<const Json*> exclusive_choices_;  ///< Those of `oneOf`.
};

Types type_of(const Json& value);

}  // namespace plimsoll::grammar
