#include <algorithm>

#include "jinja/evaluator.h"

namespace plimsoll::jinja {
namespace {

class Macro : public Object {
 public:
  Macro(const Node& definition, Scope& scope) : definition_(definition), scope_(scope.share()) {}

  std::string_view type_name() const override { return "Macro"; }
  bool callable() const override { return true; }
  void append_repr(Text& out) const override { out.append("<Macro '").append(definition_.name()).append("'>"); }

  std::optional<Value> attribute(std::string_view name) override {
    if (name == "name") return Value::string(definition_.name());
    return std::nullopt;
  }

  Value call(const Arguments& arguments) override {
    const Value scope = scope_.as<Scope>().make_child();
    bind_extras(arguments, scope.as<Scope>());
    bind_parameters(arguments, scope.as<Scope>());
    TracedText out;
    execute(*definition_.children.back(), scope.as<Scope>(), out);
    return Value::adopt(std::move(out));
  }

 private:
  size_t parameter_count() const { return definition_.children.size() - 1; }

  const Value* argument_for(size_t index, const Arguments& arguments) const {
    if (index < arguments.positional.size()) return &arguments.positional[index];
    return arguments.named.find(definition_[index].name());
  }

  /// Defaults come second, because they may refer to any parameter.
  void bind_parameters(const Arguments& arguments, Scope& scope) const {
    for (size_t i = 0; i < parameter_count(); ++i) {
      const Value* argument = argument_for(i, arguments);
      scope.set(definition_[i].name(), argument != nullptr ? *argument : Value::undefined(definition_[i].name()));
    }
    for (size_t i = 0; i < parameter_count(); ++i) {
      const Node* fallback = definition_[i].children[0];
      if (fallback != nullptr && argument_for(i, arguments) == nullptr) {
        scope.set(definition_[i].name(), evaluate(*fallback, scope));
      }
    }
  }

  bool fills_parameter(std::string_view name, size_t first_unfilled) const {
    for (size_t i = first_unfilled; i < parameter_count(); ++i) {
      spend_on_block(name.size());
      if (definition_[i].name() == name) return true;
    }
    return false;
  }

  /// Sets `varargs`, `kwargs` and `caller`, and rejects arguments that have nowhere to go.
  void bind_extras(const Arguments& arguments, Scope& scope) const {
    const SpecialArguments special_arguments = definition_.special_arguments;
    const Values& positional = arguments.positional;
    const size_t used = std::min(positional.size(), parameter_count());
    if (special_arguments.varargs) {
      scope.set("varargs",
                Value::list(Values(positional.begin() + static_cast<ptrdiff_t>(used), positional.end()), Kind::kTuple));
    } else if (used < positional.size()) {
      reject("the macro '{}' takes at most {} arguments", printable(definition_.name()), used);
    }
    const Value kwargs = special_arguments.kwargs ? Value::dict() : Value();
    if (special_arguments.kwargs) scope.set("kwargs", kwargs);
    if (special_arguments.caller) scope.set("caller", Value::undefined("caller"));
    for (const auto& [name, value] : arguments.named.entries) {
      if (fills_parameter(name.text(), used)) continue;
      if (special_arguments.caller && name.text() == "caller") {
        scope.set("caller", value);
      } else if (special_arguments.kwargs) {
        kwargs.as<Dict>().set(name, value);
      } else {
        reject("the macro '{}' takes no argument '{}'", printable(definition_.name()), printable(name.text()));
      }
    }
  }

  const Node& definition_;
  Value scope_;
};

}  // namespace

Value make_macro(const Node& definition, Scope& scope) { return Value::make<Macro>(definition, scope); }

}  // namespace plimsoll::jinja
