#pragma once

// Defines a template's syntax tree, and parses a source into one.

#include <cstdint>
#include <deque>
#include <string_view>

#include "jinja/operators.h"
#include "jinja/value.h"

namespace plimsoll::jinja {

/// Each comment lists the node's children. Those in brackets may be null.
enum class NodeKind : uint8_t {
  // Expressions
  kLiteral,
  kName,
  kList,         ///< items...
  kTuple,        ///< items...
  kDict,         ///< key, value, key, value...
  kAttribute,    ///< object
  kItem,         ///< object, key
  kSlice,        ///< object, [start], [stop], [step]
  kCall,         ///< callee, arguments...
  kFilter,       ///< [subject], arguments...; a block's first filter has no subject
  kTest,         ///< subject, arguments...
  kNot,          ///< operand
  kSign,         ///< operand
  kBinary,       ///< left, right
  kComparison,   ///< first, kOperand...
  kOperand,      ///< right
  kAnd,          ///< left, right
  kOr,           ///< left, right
  kConditional,  ///< condition, then, [otherwise]
  // Arguments, besides plain expressions
  kNamed,        ///< [value]; also a macro's parameter, with its default
  kSpread,       ///< iterable
  kSpreadNamed,  ///< dict
  // Statements
  kText,
  kBody,         ///< statements...
  kOutput,       ///< expression
  kIf,           ///< condition, body, condition, body..., and a last body for `else`
  kFor,          ///< target, iterable, [condition], body, [else]
  kSet,          ///< target, expression
  kSetBlock,     ///< target, [filter], body
  kFilterBlock,  ///< filter, body
  kWith,         ///< target, expression, target, expression..., body
  kMacro,        ///< kNamed..., body
  kCallBlock,    ///< kCall, kMacro
  kBreak,
  kContinue,
};

/// A macro accepts extra arguments, or a caller, only if its body mentions them.
struct SpecialArguments {
  bool varargs : 1 = false;
  bool kwargs : 1 = false;
  bool caller : 1 = false;
};

struct Node {
  NodeKind kind = NodeKind::kLiteral;
  Operator op = Operator::kAdd;
  bool recursive = false;              ///< Of a loop.
  SpecialArguments special_arguments;  ///< Of a macro.
  uint32_t line = 0;
  Value value;  ///< A literal, a text or a name. Threads share it, so a render must not take a reference count on it.
  Vector<const Node*> children;

  std::string_view name() const { return value.text(); }
  const Node& operator[](size_t index) const { return *children[index]; }
};

struct Syntax {
  std::deque<Node, BudgetAllocator<Node>> nodes;  ///< Flat, so that freeing a deep tree does not recurse.
  const Node* root = nullptr;
  /// Names that the top level assigns before it reads them. Jinja2 hides the variables of those names from the start.
  Vector<std::string_view> shadowed;
};

/// Fills `syntax`, which keeps no reference to the source.
void parse(std::string_view source, Syntax& syntax);

}  // namespace plimsoll::jinja
