#include "jinja/scope.h"

#include "jinja/builtins.h"

namespace plimsoll::jinja {

Value* Scope::find_here(std::string_view name) {
  spend(1 + variables_.size() * (1 + name.size() / 64) / 4);
  for (auto& [its_name, value] : variables_) {
    if (its_name == name) return &value;
  }
  return nullptr;
}

Value Scope::get(std::string_view name) {
  for (Scope* scope = this;; scope = &scope->parent_.as<Scope>()) {
    if (const Value* value = scope->find_here(name)) return *value;
    if (scope->parent_.is(Kind::kUndefined)) break;
  }
  const Value* value = context_.find(name);
  return value != nullptr ? *value : find_global(name);
}

void Scope::set(std::string_view name, Value value) {
  if (Value* existing = find_here(name)) {
    *existing = std::move(value);
  } else {
    variables_.emplace_back(name, std::move(value));
  }
}

}  // namespace plimsoll::jinja
