// Jinja's tests: what may follow `is`.
#include "jinja/builtins.h"
#include "jinja/operators.h"
#include "jinja/text.h"

namespace plimsoll::jinja {
namespace {

template <Operator kOperator>
Value comparison(const Value& value, const Arguments& arguments) {
  return apply(kOperator, value, Parameters(arguments, {"seq"})[0]);
}

template <Kind kKind>
bool has_kind(const Value& value) {
  return value.is(kKind);
}

template <bool kWanted>
bool is_constant(const Value& value) {
  return value.is(Kind::kBool) && value.truthy() == kWanted;
}

bool leaves_remainder(const Value& value, const Value& divisor, int64_t remainder) {
  return equal(apply(Operator::kModulo, value, divisor), Value::integer(remainder));
}

bool is_defined(const Value& value) { return !value.is(Kind::kUndefined); }
bool is_number(const Value& value) { return value.is_number(); }
bool is_iterable(const Value& value) { return value.is_iterable(); }
bool is_escaped(const Value& value) { return value.is_markup(); }
bool is_odd(const Value& value) { return leaves_remainder(value, Value::integer(2), 1); }
bool is_even(const Value& value) { return leaves_remainder(value, Value::integer(2), 0); }
bool is_filter(const Value& value) { return value.is(Kind::kString) && find_filter(value.text()) != nullptr; }
bool is_test(const Value& value) { return value.is(Kind::kString) && find_test(value.text()) != nullptr; }

// Jinja2 asks only whether the methods exist, so an undefined value passes these two, and a dict is a sequence.
bool is_sequence(const Value& value) {
  return value.is_iterable() && !value.is(Kind::kView) && !value.is(Kind::kGenerator);
}

bool is_callable(const Value& value) {
  return value.is(Kind::kUndefined) || (value.is(Kind::kObject) && value.as<Object>().callable());
}

Value divisible_by(const Value& value, const Arguments& arguments) {
  return Value::boolean(leaves_remainder(value, Parameters(arguments, {"num"})[0], 0));
}

Value same_as(const Value& value, const Arguments& arguments) {
  return Value::boolean(value.same_as(Parameters(arguments, {"other"})[0]));
}

constexpr Builtin kTests[] = {
    {"defined", unary<is_defined>},
    {"undefined", unary<has_kind<Kind::kUndefined>>},
    {"none", unary<has_kind<Kind::kNone>>},
    {"string", unary<has_kind<Kind::kString>>},
    {"mapping", unary<has_kind<Kind::kDict>>},
    {"boolean", unary<has_kind<Kind::kBool>>},
    {"integer", unary<has_kind<Kind::kInt>>},
    {"float", unary<has_kind<Kind::kFloat>>},
    {"number", unary<is_number>},
    {"iterable", unary<is_iterable>},
    {"sequence", unary<is_sequence>},
    {"callable", unary<is_callable>},
    {"escaped", unary<is_escaped>},
    {"true", unary<is_constant<true>>},
    {"false", unary<is_constant<false>>},
    {"lower", unary<is_in_case<Case::kLower>>},
    {"upper", unary<is_in_case<Case::kUpper>>},
    {"odd", unary<is_odd>},
    {"even", unary<is_even>},
    {"filter", unary<is_filter>},
    {"test", unary<is_test>},
    {"divisibleby", divisible_by},
    {"sameas", same_as},
    {"in", comparison<Operator::kIn>},
    {"==", comparison<Operator::kEqual>},
    {"eq", comparison<Operator::kEqual>},
    {"equalto", comparison<Operator::kEqual>},
    {"!=", comparison<Operator::kNotEqual>},
    {"ne", comparison<Operator::kNotEqual>},
    {"<", comparison<Operator::kLess>},
    {"lt", comparison<Operator::kLess>},
    {"lessthan", comparison<Operator::kLess>},
    {"<=", comparison<Operator::kLessOrEqual>},
    {"le", comparison<Operator::kLessOrEqual>},
    {">", comparison<Operator::kGreater>},
    {"gt", comparison<Operator::kGreater>},
    {"greaterthan", comparison<Operator::kGreater>},
    {">=", comparison<Operator::kGreaterOrEqual>},
    {"ge", comparison<Operator::kGreaterOrEqual>},
};

}  // namespace

const Builtin* find_test(std::string_view name) { return find_builtin(kTests, name); }

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  const Builtin* test = find_test(name);
  if (test == nullptr) reject("the test '{}' is not supported", printable(name));
  return test->function(value, arguments).truthy();
}

}  // namespace plimsoll::jinja
