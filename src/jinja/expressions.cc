#include "jinja/access.h"
#include "jinja/builtins.h"
#include "jinja/evaluator.h"

namespace plimsoll::jinja {
namespace {

void add_named(Arguments& arguments, const Value& name, Value value) {
  if (arguments.named.find(name.text()) != nullptr) reject("the argument '{}' is given twice", printable(name.text()));
  arguments.named.entries.emplace_back(name, std::move(value));
}

void spread(const Node& node, Scope& scope, Arguments& arguments) {
  const Value value = evaluate(node[0], scope);
  if (node.kind == NodeKind::kSpread) {
    for (Value& item : to_values(value)) arguments.positional.push_back(std::move(item));
    return;
  }
  if (!value.is(Kind::kDict)) value.reject_as("a dict of arguments");
  for (const auto& [name, item] : value.as<Dict>().entries) add_named(arguments, name, item);
}

/// Leaves the current line at the call, which is where the callee's errors belong.
void evaluate_arguments(const Node& call, Scope& scope, Arguments& arguments) {
  for (size_t i = 1; i < call.children.size(); ++i) {
    const Node& node = call[i];
    if (node.kind == NodeKind::kNamed) {
      add_named(arguments, Value::string(node.name()), evaluate(node[0], scope));
    } else if (node.kind == NodeKind::kSpread || node.kind == NodeKind::kSpreadNamed) {
      spread(node, scope, arguments);
    } else {
      arguments.positional.push_back(evaluate(node, scope));
    }
  }
  set_line(call.line);
}

Value call_filter_or_test(const Node& node, const Value& subject, Scope& scope) {
  Arguments arguments;
  evaluate_arguments(node, scope, arguments);
  if (node.kind == NodeKind::kFilter) return apply_filter(node.name(), subject, arguments);
  return Value::boolean(apply_test(node.name(), subject, arguments));
}

Value evaluate_sequence(const Node& node, Scope& scope) {
  Values items;
  items.reserve(node.children.size());
  for (const Node* child : node.children) items.push_back(evaluate(*child, scope));
  return Value::list(std::move(items), node.kind == NodeKind::kList ? Kind::kList : Kind::kTuple);
}

Value evaluate_dict(const Node& node, Scope& scope) {
  Value dict = Value::dict();
  dict.as<Dict>().entries.reserve(node.children.size() / 2);
  for (size_t i = 0; i < node.children.size(); i += 2) {
    Value key = evaluate(node[i], scope);
    dict.as<Dict>().set(std::move(key), evaluate(node[i + 1], scope));
  }
  return dict;
}

Value evaluate_slice(const Node& node, Scope& scope) {
  const auto part = [&](size_t i) { return node.children[i] != nullptr ? evaluate(node[i], scope) : Value::none(); };
  const Value parts[] = {part(0), part(1), part(2), part(3)};
  return get_slice(parts[0], parts[1], parts[2], parts[3]);
}

Value evaluate_binary(const Node& node, Scope& scope) {
  const Value left = evaluate(node[0], scope);
  const Value right = evaluate(node[1], scope);
  set_line(node.line);
  return node.kind == NodeKind::kItem ? get_item(left, right) : apply(node.op, left, right);
}

Value evaluate_comparison(const Node& node, Scope& scope) {
  Value left = evaluate(node[0], scope);
  for (size_t i = 1; i < node.children.size(); ++i) {
    Value right = evaluate(node[i][0], scope);
    if (!apply(node[i].op, left, right).truthy()) return Value::boolean(false);
    left = std::move(right);
  }
  return Value::boolean(true);
}

Value apply_sign(Operator op, const Value& operand) {
  const bool negate = op == Operator::kSubtract;
  if (operand.is_integral()) return Value::integer(negate ? subtract(0, operand.to_int()) : operand.to_int());
  return Value::real(negate ? -operand.to_real() : operand.to_real());
}

}  // namespace

Value evaluate_call(const Node& call, Scope& scope, const Value* caller) {
  const Value callee = evaluate(call[0], scope);
  Arguments arguments;
  evaluate_arguments(call, scope, arguments);
  if (caller != nullptr) add_named(arguments, Value::string("caller"), *caller);
  if (!callee.is(Kind::kObject)) callee.reject_as("something to call");
  return callee.as<Object>().call(arguments);
}

Value filter_block(const Node* filters, const Value& text, Scope& scope) {
  check_recursion();
  if (filters == nullptr) return text;
  return call_filter_or_test(*filters, filter_block(filters->children[0], text, scope), scope);
}

Value evaluate(const Node& node, Scope& scope) {
  set_line(node.line);
  check_recursion();
  switch (node.kind) {
    case NodeKind::kLiteral:
      return node.value.is(Kind::kString) ? Value::trusted_string(node.value.text()) : node.value;
    case NodeKind::kName: return scope.get(node.name());
    case NodeKind::kList:
    case NodeKind::kTuple: return evaluate_sequence(node, scope);
    case NodeKind::kDict: return evaluate_dict(node, scope);
    case NodeKind::kAttribute: return get_attribute(evaluate(node[0], scope), node.name());
    case NodeKind::kSlice: return evaluate_slice(node, scope);
    case NodeKind::kCall: return evaluate_call(node, scope, nullptr);
    case NodeKind::kFilter:
    case NodeKind::kTest: return call_filter_or_test(node, evaluate(node[0], scope), scope);
    case NodeKind::kNot: return Value::boolean(!evaluate(node[0], scope).truthy());
    case NodeKind::kSign: return apply_sign(node.op, evaluate(node[0], scope));
    case NodeKind::kItem:
    case NodeKind::kBinary: return evaluate_binary(node, scope);
    case NodeKind::kComparison: return evaluate_comparison(node, scope);
    case NodeKind::kAnd:
    case NodeKind::kOr: {
      Value left = evaluate(node[0], scope);
      if (left.truthy() == (node.kind == NodeKind::kOr)) return left;
      return evaluate(node[1], scope);
    }
    case NodeKind::kConditional: {
      const Node* chosen = node.children[evaluate(node[0], scope).truthy() ? 1 : 2];
      return chosen != nullptr ? evaluate(*chosen, scope) : Value();
    }
    default: throw std::logic_error("not an expression");
  }
}

}  // namespace plimsoll::jinja
