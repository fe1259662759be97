#pragma once

// JSON schemas as grammars. docs/apis.md lists the keywords.

#include <map>
#include <tuple>

#include "base/json.h"
#include "grammar/grammar.h"
#include "grammar/schema_reader.h"

namespace plimsoll::grammar {

/// Adds schemas to one grammar, in which they share their common parts and their limits.
class SchemaCompiler {
 public:
  /// The most that a compiler and its builder hold, besides the text of one `enum` value.
  static constexpr uint64_t kPeakBytes = 6 << 20;

  explicit SchemaCompiler(Builder& builder);

  /// A part to call, which matches only values of these types that the schema allows. If `strict`, throws kUsage for
  /// a keyword that cannot be enforced. A null schema allows anything.
  NodeId add(const Json* schema, bool strict, Types types = kAllTypes, const Notation& notation = kJsonNotation);

 private:
  using Key = std::tuple<Conjunction, Types, const Notation*>;
  using Rules = std::map<Key, NodeId>;

  NodeId rule(const Conjunction& conjunction, Types types, const Notation& notation);
  NodeId define(SchemaReader* reader, const Key& key);
  NodeId space(const Notation& notation, NodeId next);
  NodeId word(std::string_view json, std::string_view python, const Notation& notation);
  NodeId number(SchemaReader* reader, const Shape& shape, bool integers_only);
  NodeId string(SchemaReader* reader, const Shape& shape, const Notation& notation);
  NodeId characters(SchemaReader* reader, const Shape& shape, bool escaped);
  NodeId array(const Shape& shape, const Notation& notation);
  NodeId record(const Shape& shape, const Notation& notation);
  NodeId dictionary(const Shape& shape, const Notation& notation);
  NodeId member_value(const Conjunction& value, const Notation& notation, NodeId next);
  NodeId separator(const Notation& notation, NodeId next);

  Builder& builder_;
  NodeId space_;
  NodeId json_character_;
  NodeId any_integer_;
  NodeId any_number_;
  Rules rules_;
  std::map<std::pair<std::string_view, bool>, NodeId> formats_;
  std::vector<Rules::const_iterator> undefined_;  ///< A list in place of recursion, so that depth costs no stack.
  uint64_t work_ = 0;
};

}  // namespace plimsoll::grammar
