#pragma once

// Matches the arguments of a call to a built-in's parameters.

#include <array>
#include <initializer_list>
#include <string_view>

#include "jinja/value.h"

namespace plimsoll::jinja {

struct Arguments {
  Values positional;
  Dict named;
};

/// A built-in's arguments matched to its parameters, by position or by name. Rejects any left over.
class Parameters {
 public:
  Parameters(const Arguments& arguments, std::initializer_list<std::string_view> names);

  /// Rejects an absent one.
  const Value& operator[](size_t index) const;
  Value get(size_t index, const Value& fallback) const {
    return values_[index] != nullptr ? *values_[index] : fallback;
  }
  /// Present, and not none.
  bool has(size_t index) const { return values_[index] != nullptr && !values_[index]->is(Kind::kNone); }
  bool flag(size_t index) const { return has(index) && values_[index]->truthy(); }
  int64_t integer(size_t index, int64_t fallback) const { return has(index) ? values_[index]->to_int() : fallback; }
  std::string_view text(size_t index, std::string_view fallback) const {
    return has(index) ? values_[index]->text() : fallback;
  }

 private:
  std::array<const Value*, 4> values_ = {};
};

}  // namespace plimsoll::jinja
