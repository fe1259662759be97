#include "jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <numeric>

#include "jinja/builtins.h"
#include "jinja/numbers.h"
#include "jinja/repr.h"
#include "jinja/text.h"

namespace plimsoll::jinja {
namespace {

[[noreturn]] void reject_operands(std::string_view verb, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  reject("cannot {} {} and {}", verb, left.type_name(), right.type_name());
}

std::partial_ordering compare(const Value& left, const Value& right) {
  check_recursion();
  if (left.is_integral() && right.is_integral()) return left.to_int() <=> right.to_int();
  if (left.is_number() && right.is_number()) return left.to_real() <=> right.to_real();
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    spend_on_block(std::min(left.text().size(), right.text().size()));
    return left.text() <=> right.text();
  }
  if (!left.is_list_or_tuple() || left.kind() != right.kind()) reject_operands("compare", left, right);
  const Values& a = left.items();
  const Values& b = right.items();
  const auto [in_a, in_b] = std::mismatch(a.begin(), a.end(), b.begin(), b.end(), equal);
  if (in_a == a.end() || in_b == b.end()) return a.size() <=> b.size();
  return compare(*in_a, *in_b);
}

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.entries.size() == right.entries.size() && std::ranges::all_of(left.entries, [&](const auto& entry) {
           const Value* other = right.find(entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

/// Keys and items compare as sets; values only by identity.
bool equal_views(const Value& left, const Value& right) {
  if (left.type_name() == "dict_values" || right.type_name() == "dict_values") return left.same_as(right);
  return left.length() == right.length() &&
         std::ranges::all_of(left.items(), [&](const Value& item) { return has_item(right, item); });
}

int64_t power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    spend(1);
    if (exponent % 2 == 1) result = multiply(result, base);
    if (exponent > 1) base = multiply(base, base);
  }
  return result;
}

/// Python rounds a quotient down, so that a remainder has the divisor's sign.
int64_t floor_divide(int64_t left, int64_t right, bool want_remainder) {
  if (right == -1) return want_remainder ? 0 : subtract(0, left);
  const bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
  return want_remainder ? left % right + (rounded_up ? right : 0) : left / right - (rounded_up ? 1 : 0);
}

double floor_divide(double left, double right, bool want_remainder) {
  spend(16);
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  if (want_remainder) return std::copysign(remainder, right);
  return std::copysign(std::round((left - remainder) / right), left / right);
}

double real_power(double base, double exponent) {
  const double result = std::pow(base, exponent);
  if (!std::isfinite(result) && std::isfinite(base) && std::isfinite(exponent)) reject("a power is out of range");
  return result;
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) reject_operands(op == Operator::kAdd ? "add" : "combine", left, right);
  const bool divides = op == Operator::kDivide || op == Operator::kFloorDivide || op == Operator::kModulo;
  const double x = left.to_real();
  const double y = right.to_real();
  if (divides && y == 0) reject("division by zero");
  if (left.is_integral() && right.is_integral() && op != Operator::kDivide && (op != Operator::kPower || y >= 0)) {
    const int64_t a = left.to_int();
    const int64_t b = right.to_int();
    switch (op) {
      case Operator::kAdd: return Value::integer(add(a, b));
      case Operator::kSubtract: return Value::integer(subtract(a, b));
      case Operator::kMultiply: return Value::integer(multiply(a, b));
      case Operator::kPower: return Value::integer(power(a, b));
      default: return Value::integer(floor_divide(a, b, op == Operator::kModulo));
    }
  }
  switch (op) {
    case Operator::kAdd: return Value::real(x + y);
    case Operator::kSubtract: return Value::real(x - y);
    case Operator::kMultiply: return Value::real(x * y);
    case Operator::kDivide: return Value::real(x / y);
    case Operator::kPower: return Value::real(real_power(x, y));
    default: return Value::real(floor_divide(x, y, op == Operator::kModulo));
  }
}

Value concatenate(const Value& left, const Value& right) {
  TracedText out;
  out.text.reserve(left.text().size() + right.text().size());
  out.append(left);
  out.append(right);
  return Value::adopt(std::move(out));
}

Value plus(const Value& left, const Value& right) {
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    if (!left.is_markup() && !right.is_markup()) return concatenate(left, right);
    return concatenate(to_escaped(left), to_escaped(right)).with_markup(true);
  }
  if (!left.is_list_or_tuple() || left.kind() != right.kind()) return arithmetic(Operator::kAdd, left, right);
  Values items;
  items.reserve(left.length() + right.length());
  spend(items.capacity() / 2);
  items.insert(items.end(), left.items().begin(), left.items().end());
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value::list(std::move(items), left.kind());
}

Value repeat(const Value& sequence, int64_t times) {
  if (sequence.is(Kind::kString)) {
    Text text;
    append_repeated(text, sequence.text(), times);
    return derived_from(sequence, std::move(text)).with_markup(sequence.is_markup());
  }
  const Values& once = sequence.items();
  if (times < 0 || once.empty()) times = 0;
  require_room(times, once.size() * sizeof(Value));
  spend(times * once.size());
  Values items;
  items.reserve(times * once.size());
  for (int64_t i = 0; i < times; ++i) items.insert(items.end(), once.begin(), once.end());
  return Value::list(std::move(items), sequence.kind());
}

bool is_repeatable(const Value& value) { return value.is(Kind::kString) || value.is_list_or_tuple(); }

}  // namespace

int64_t add(int64_t left, int64_t right) {
  if (__builtin_add_overflow(left, right, &left)) reject_overflow();
  return left;
}

int64_t subtract(int64_t left, int64_t right) {
  if (__builtin_sub_overflow(left, right, &left)) reject_overflow();
  return left;
}

int64_t multiply(int64_t left, int64_t right) {
  if (__builtin_mul_overflow(left, right, &left)) reject_overflow();
  return left;
}

bool equal(const Value& left, const Value& right) {
  check_recursion();
  if (left.is_number() && right.is_number()) return std::is_eq(compare(left, right));
  if (left.kind() != right.kind()) return false;
  switch (left.kind()) {
    case Kind::kUndefined:
    case Kind::kNone: return true;
    case Kind::kString: return left.text().size() == right.text().size() && std::is_eq(compare(left, right));
    case Kind::kList:
    case Kind::kTuple: return left.same_as(right) || std::ranges::equal(left.items(), right.items(), equal);
    case Kind::kView: return equal_views(left, right);
    case Kind::kRange: return std::ranges::equal(to_values(left), to_values(right), equal);
    case Kind::kDict: return left.same_as(right) || equal_dicts(left.as<Dict>(), right.as<Dict>());
    default: return left.same_as(right);
  }
}

bool less(const Value& left, const Value& right) { return std::is_lt(compare(left, right)); }

bool has_item(const Value& container, const Value& item) {
  if (container.is(Kind::kString)) return find_first(container.text(), item.text()) != kNotFound;
  if (container.is(Kind::kDict)) return container.as<Dict>().find(item) != nullptr;
  ValueIterator iterator(container);
  for (Value candidate; iterator.next(candidate);) {
    if (equal(candidate, item)) return true;
  }
  return false;
}

Vector<size_t> sorted_order(const Values& keys, bool reverse) {
  Vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  require_room(keys.size(), sizeof(size_t));  // The sort's own buffer.
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return reverse ? less(keys[b], keys[a]) : less(keys[a], keys[b]); });
  return order;
}

Value apply(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::kAdd: return plus(left, right);
    case Operator::kMultiply:
      if (is_repeatable(left)) return repeat(left, right.to_int());
      return is_repeatable(right) ? repeat(right, left.to_int()) : arithmetic(op, left, right);
    case Operator::kModulo: return left.is(Kind::kString) ? format_percent(left, right) : arithmetic(op, left, right);
    case Operator::kConcatenate: return concatenate(to_string(left), to_string(right));
    case Operator::kEqual: return Value::boolean(equal(left, right));
    case Operator::kNotEqual: return Value::boolean(!equal(left, right));
    case Operator::kLess: return Value::boolean(less(left, right));
    case Operator::kLessOrEqual: return Value::boolean(std::is_lteq(compare(left, right)));
    case Operator::kGreater: return Value::boolean(std::is_gt(compare(left, right)));
    case Operator::kGreaterOrEqual: return Value::boolean(std::is_gteq(compare(left, right)));
    case Operator::kIn: return Value::boolean(has_item(right, left));
    case Operator::kNotIn: return Value::boolean(!has_item(right, left));
    default: return arithmetic(op, left, right);
  }
}

}  // namespace plimsoll::jinja
