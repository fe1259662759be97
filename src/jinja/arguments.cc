#include "jinja/arguments.h"

#include <algorithm>

namespace plimsoll::jinja {

Parameters::Parameters(const Arguments& arguments, std::initializer_list<std::string_view> names) {
  if (arguments.positional.size() > names.size()) reject("a call has too many arguments");
  for (size_t i = 0; i < arguments.positional.size(); ++i) values_.at(i) = &arguments.positional[i];
  for (const auto& [name, value] : arguments.named.entries) {
    const size_t index = std::find(names.begin(), names.end(), name.text()) - names.begin();
    if (index == names.size() || values_.at(index) != nullptr) {
      reject("the argument '{}' is not expected", printable(name.text()));
    }
    values_.at(index) = &value;
  }
}

const Value& Parameters::operator[](size_t index) const {
  if (values_[index] == nullptr) reject("a call has too few arguments");
  return *values_[index];
}

}  // namespace plimsoll::jinja
