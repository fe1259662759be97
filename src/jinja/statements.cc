#include "jinja/builtins.h"
#include "jinja/evaluator.h"
#include "jinja/repr.h"

namespace plimsoll::jinja {
namespace {

Flow execute_body(const Node& body, Scope& scope, TracedText& out) {
  for (const Node* statement : body.children) {
    if (const Flow flow = execute(*statement, scope, out); flow != Flow::kNormal) return flow;
  }
  return Flow::kNormal;
}

Flow execute_if(const Node& node, Scope& scope, TracedText& out) {
  size_t i = 0;
  for (; i + 1 < node.children.size(); i += 2) {
    if (evaluate(node[i], scope).truthy()) return execute_body(node[i + 1], scope, out);
  }
  return i < node.children.size() ? execute_body(node[i], scope, out) : Flow::kNormal;
}

Flow execute_with(const Node& node, Scope& scope, TracedText& out) {
  const Value inner = scope.make_child();
  for (size_t i = 0; i + 1 < node.children.size(); i += 2) {
    assign(node[i], evaluate(node[i + 1], scope), inner.as<Scope>());
  }
  return execute_body(*node.children.back(), inner.as<Scope>(), out);
}

/// A `set` or `filter` block. Both end with their filters and their body.
Flow execute_capture(const Node& node, Scope& scope, TracedText& out) {
  const Value inner = scope.make_child();
  TracedText text;
  if (const Flow flow = execute_body(*node.children.back(), inner.as<Scope>(), text); flow != Flow::kNormal)
    return flow;
  const Node* filters = node.children[node.children.size() - 2];
  const Value result = filter_block(filters, Value::adopt(std::move(text)), inner.as<Scope>());
  if (node.kind == NodeKind::kSetBlock) {
    assign(node[0], result, scope);
  } else {
    out.append(result);
  }
  return Flow::kNormal;
}

void execute_call_block(const Node& node, Scope& scope, TracedText& out) {
  const Value caller = make_macro(node[1], scope);
  out.append(evaluate_call(node[0], scope, &caller));
}

void unpack(const Node& tuple, const Value& value, Scope& scope) {
  ValueIterator iterator(value);
  Value item;
  for (const Node* target : tuple.children) {
    if (!iterator.next(item)) reject("too few values to unpack into {} names", tuple.children.size());
    assign(*target, item, scope);
  }
  if (iterator.next(item)) reject("too many values to unpack into {} names", tuple.children.size());
}

}  // namespace

void assign(const Node& target, const Value& value, Scope& scope) {
  check_recursion();
  if (target.kind == NodeKind::kName) {
    scope.set(target.name(), value);
  } else if (target.kind == NodeKind::kAttribute) {
    set_namespace_attribute(evaluate(target[0], scope), target.name(), value);
  } else {
    unpack(target, value, scope);
  }
}

Flow execute(const Node& node, Scope& scope, TracedText& out) {
  set_line(node.line);
  check_recursion();
  switch (node.kind) {
    case NodeKind::kText: out.append_trusted(node.value.text()); break;
    case NodeKind::kOutput: append_str(out, evaluate(node[0], scope)); break;
    case NodeKind::kSet: assign(node[0], evaluate(node[1], scope), scope); break;
    case NodeKind::kMacro: scope.set(node.name(), make_macro(node, scope)); break;
    case NodeKind::kCallBlock: execute_call_block(node, scope, out); break;
    case NodeKind::kBody: return execute_body(node, scope, out);
    case NodeKind::kIf: return execute_if(node, scope, out);
    case NodeKind::kFor: return execute_for(node, scope, out);
    case NodeKind::kWith: return execute_with(node, scope, out);
    case NodeKind::kSetBlock:
    case NodeKind::kFilterBlock: return execute_capture(node, scope, out);
    case NodeKind::kBreak: return Flow::kBreak;
    case NodeKind::kContinue: return Flow::kContinue;
    default: throw std::logic_error("not a statement");
  }
  return Flow::kNormal;
}

void run(const Syntax& syntax, const Dict& variables, TracedText& out) {
  const Value scope = Value::make<Scope>(variables);
  for (const std::string_view name : syntax.shadowed) scope.as<Scope>().set(name, Value::undefined(name));
  execute(*syntax.root, scope.as<Scope>(), out);
}

}  // namespace plimsoll::jinja
