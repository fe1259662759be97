#include "jinja/value.h"

#include <algorithm>

#include "jinja/operators.h"
#include "jinja/text.h"
#include "jinja/traced_text.h"

namespace plimsoll::jinja {
namespace {

struct String : Object {
  Text text;
  Vector<TextSpan> trusted;
  std::optional<size_t> characters;
};

thread_local Object* deletion_queue = nullptr;
thread_local bool deleting = false;
thread_local MutableObject* newest_mutable = nullptr;

void require_hashable(const Value& key) {
  if (key.is(Kind::kList) || key.is(Kind::kDict)) reject("a {} cannot be a key", key.type_name());
}

}  // namespace

std::optional<Value> Object::attribute(std::string_view /*name*/) { return std::nullopt; }

Value Object::call(const Arguments& /*arguments*/) { reject("a {} cannot be called", type_name()); }

void Object::append_repr(Text& out) const { out.append("<").append(type_name()).append(">"); }

// Deletions queue up instead of nesting, so that a chain of any length takes no stack.
void Object::release() noexcept {
  if (--references_ > 0) return;
  next_to_delete_ = std::exchange(deletion_queue, this);
  if (std::exchange(deleting, true)) return;
  while (deletion_queue != nullptr) delete std::exchange(deletion_queue, deletion_queue->next_to_delete_);
  deleting = false;
}

Value Value::undefined(std::string_view name) {
  Value value = string(name.substr(0, 80));
  value.head_.kind = Kind::kUndefined;
  return value;
}

Value Value::string(std::string_view text) {
  if (text.size() > sizeof(Body::short_text)) return adopt(Text(text));
  Value value(Kind::kString, Body{.short_text = {}});
  std::copy(text.begin(), text.end(), value.body_.short_text);
  value.head_.short_size = static_cast<uint8_t>(text.size());
  return value;
}

Value Value::adopt(Text text) {
  if (text.size() <= sizeof(Body::short_text)) return string(text);
  Value value(Kind::kString, new String);
  value.as<String>().text = std::move(text);
  return value;
}

Value Value::trusted_string(std::string_view text) {
  Value value = string(text);
  value.head_.trusted = true;
  return value;
}

Value Value::adopt(TracedText traced) {
  const Vector<TextSpan>& spans = traced.trusted;
  if (spans.empty() || spans[0].end - spans[0].begin == traced.text.size()) {
    Value value = adopt(std::move(traced.text));
    value.head_.trusted = !spans.empty();
    return value;
  }
  Value value(Kind::kString, new String);
  value.as<String>().text = std::move(traced.text);
  value.as<String>().trusted = std::move(traced.trusted);
  return value;
}

std::span<const TextSpan> Value::trusted_parts() const {
  if (!is(Kind::kString) || !head_.boxed) return {};
  return as<String>().trusted;
}

Value Value::list(Values items, Kind kind) {
  Value value(kind, new List);
  value.as<List>().items = std::move(items);
  return value;
}

Value Value::pair(Value first, Value second) { return list({std::move(first), std::move(second)}, Kind::kTuple); }

Value Value::dict() { return {Kind::kDict, new Dict}; }

bool Value::same_as(const Value& other) const {
  if (kind() != other.kind() || head_.boxed != other.head_.boxed || is(Kind::kUndefined)) return false;
  return head_.boxed ? body_.object == other.body_.object : equal(*this, other);
}

std::string_view Value::type_name() const {
  static constexpr std::string_view kNames[] = {"Undefined", "NoneType", "bool", "int",       "float", "str",
                                                "list",      "tuple",    "view", "generator", "range", "dict"};
  if (is(Kind::kView)) return as<List>().label;
  return is(Kind::kObject) ? body_.object->type_name() : kNames[static_cast<size_t>(kind())];
}

Value Value::with_markup(bool markup) const {
  Value copy = *this;
  copy.head_.markup = markup && is(Kind::kString);
  return copy;
}

int64_t Value::to_int() const {
  if (!is_integral()) reject_as("an integer");
  return body_.integer;
}

double Value::to_real() const {
  if (!is_number()) reject_as("a number");
  return is(Kind::kFloat) ? body_.real : static_cast<double>(body_.integer);
}

std::string_view Value::stored_text() const {
  return head_.boxed ? std::string_view(as<String>().text) : std::string_view(body_.short_text, head_.short_size);
}

std::string_view Value::text() const {
  if (!is(Kind::kString)) reject_as("a string");
  return stored_text();
}

size_t Value::length() const {
  switch (kind()) {
    case Kind::kUndefined: return 0;
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kView: return items().size();
    case Kind::kRange: return as<Range>().size;
    case Kind::kDict: return as<Dict>().entries.size();
    case Kind::kString: {
      if (!head_.boxed) return count_characters(stored_text());
      std::optional<size_t>& characters = as<String>().characters;
      if (!characters) characters = count_characters(stored_text());
      return *characters;
    }
    default: reject_as("something with a length");
  }
}

void Value::require_defined() const {
  if (!is(Kind::kUndefined)) return;
  if (stored_text().empty()) reject("a value is undefined");
  reject("'{}' is undefined", stored_text());
}

void Value::reject_as(std::string_view wanted) const {
  require_defined();
  reject("expected {}, not {}", wanted, type_name());
}

bool Value::truthy() const {
  if (is_number()) return to_real() != 0;
  if (is(Kind::kString)) return !stored_text().empty();
  if (is(Kind::kGenerator) || is(Kind::kObject)) return true;
  return !is(Kind::kNone) && length() > 0;
}

const Values& Value::items() const { return as<List>().items; }

Value Range::make(int64_t start, int64_t stop, int64_t step) {
  constexpr uint64_t kMaxItems = 100'000;
  if (step == 0) reject("a range's step cannot be zero");
  const int64_t span = step > 0 ? subtract(stop, start) : subtract(start, stop);
  const int64_t stride = step > 0 ? step : subtract(0, step);
  const uint64_t size = span > 0 ? (span - 1) / stride + 1 : 0;
  if (size > kMaxItems) reject("a range has more than {} items", kMaxItems);
  Value value(Kind::kRange, new Range);
  auto& range = value.as<Range>();
  range.start = start;
  range.stop = stop;
  range.step = step;
  range.size = size;
  return value;
}

const Value* Dict::find(std::string_view key) const {
  spend(1 + entries.size() * (1 + key.size() / 64) / 2);
  for (const auto& [name, value] : entries) {
    if (name.is(Kind::kString) && name.text() == key) return &value;
  }
  return nullptr;
}

const Value* Dict::find(const Value& key) const {
  if (key.is(Kind::kString)) return find(key.text());
  require_hashable(key);
  for (const auto& [name, value] : entries) {
    if (equal(name, key)) return &value;
  }
  return nullptr;
}

void Dict::set(Value key, Value value) {
  if (const Value* existing = find(key)) {
    *const_cast<Value*>(existing) = std::move(value);
  } else {
    entries.emplace_back(std::move(key), std::move(value));
  }
}

ValueIterator::ValueIterator(Value source) : source_(std::move(source)) {
  if (!source_.is_iterable()) source_.reject_as("something to iterate over");
}

bool ValueIterator::next(Value& item) {
  spend(1);
  if (source_.is(Kind::kString)) {
    const std::string_view rest = source_.text().substr(position_);
    if (rest.empty()) return false;
    const std::string_view character = first_character(rest);
    item = substring(source_, character);
    position_ += character.size();
  } else if (source_.is(Kind::kGenerator)) {
    auto& list = source_.as<List>();
    if (list.consumed == list.items.size()) return false;
    item = std::move(list.items[list.consumed++]);
  } else if (position_ == source_.length()) {
    return false;
  } else if (source_.is(Kind::kRange)) {
    item = Value::integer(source_.as<Range>().at(position_++));
  } else {
    item = source_.is(Kind::kDict) ? source_.as<Dict>().entries[position_].first : source_.items()[position_];
    ++position_;
  }
  return true;
}

Values to_values(const Value& iterable) {
  ValueIterator iterator(iterable);
  Values values;
  if (!iterable.is(Kind::kGenerator)) values.reserve(iterable.length());
  for (Value item; iterator.next(item);) values.push_back(item);
  return values;
}

MutableObject::MutableObject() : next_(std::exchange(newest_mutable, this)), link_to_this_(&newest_mutable) {
  if (next_ != nullptr) next_->link_to_this_ = &next_;
}

void MutableObject::unlink() noexcept {
  if (link_to_this_ == nullptr) return;
  if (next_ != nullptr) next_->link_to_this_ = link_to_this_;
  *std::exchange(link_to_this_, nullptr) = next_;
}

CycleBreaker::~CycleBreaker() {
  while (MutableObject* object = newest_mutable) {
    const Value keep_alive(Kind::kObject, object);
    object->unlink();
    object->drop_references();
  }
}

}  // namespace plimsoll::jinja
