#pragma once

#include <string_view>
#include <utility>

#include "jinja/value.h"

namespace plimsoll::jinja {

/// Holds the variables of the template, of a macro's call or of one pass of a loop. Macros keep theirs alive.
class Scope : public MutableObject {
 public:
  /// The outermost one, which falls back on the render's variables.
  explicit Scope(const Dict& context) : context_(context) {}
  explicit Scope(Scope* parent) : context_(parent->context_), parent_(parent->share()) {}

  Value share() { return {Kind::kObject, this}; }
  Value make_child() { return Value::make<Scope>(this); }

  Value get(std::string_view name);
  /// `name` points into the syntax tree, which outlives the render.
  void set(std::string_view name, Value value);

 private:
  Value* find_here(std::string_view name);
  void drop_references() noexcept override { variables_.clear(); }

  const Dict& context_;
  Value parent_;
  Vector<std::pair<std::string_view, Value>> variables_;
};

}  // namespace plimsoll::jinja
