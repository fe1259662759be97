#include "model/settings.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/fail.h"

namespace plimsoll {

Settings::Settings(const Checkpoint& checkpoint) : checkpoint_(&checkpoint), json_(checkpoint.config.get()) {
  if (is_gguf()) gguf_prefix_ = model_type() + ".";
}

std::string Settings::model_type() const {
  const auto type = is_gguf() ? checkpoint_->metadata.string("general.architecture") : text({"model_type"});
  if (!type) reject({"model_type", "general.architecture"}, "is missing");
  return *type;
}

const Json* Settings::find(Name name) const {
  if (is_gguf() || name.transformers.empty()) return nullptr;
  const auto found = json_->find(std::string(name.transformers));
  return found == json_->end() || found->is_null() ? nullptr : &*found;
}

std::string Settings::gguf_key(Name name) const { return gguf_prefix_ + std::string(name.gguf); }

bool Settings::mentions(Name name) const {
  return is_gguf() ? checkpoint_->metadata.contains(gguf_key(name)) : json_->contains(std::string(name.transformers));
}

std::optional<double> Settings::number(Name name) const {
  std::optional<double> value;
  if (is_gguf()) {
    value = checkpoint_->metadata.number(gguf_key(name));
  } else if (const Json* json = find(name)) {
    if (!json->is_number()) reject(name, "is not a number");
    value = json->get<double>();
  }
  if (value && !std::isfinite(static_cast<float>(*value))) reject(name, "is not finite");
  return value;
}

double Settings::positive(Name name, std::optional<double> fallback) const {
  std::optional<double> value = number(name);
  if (!value) value = fallback;
  if (!value) reject(name, "is missing");
  if (*value <= 0) reject(name, fmt::format("is {}, but must be above 0", *value));
  return *value;
}

std::optional<int> Settings::count(Name name) const {
  const std::optional<double> value = number(name);
  if (!value) return {};
  if (*value < 0 || *value > kLargestCount || *value != std::floor(*value)) {
    reject(name, fmt::format("is {}, but must be a whole number from 0 to {}", *value, kLargestCount));
  }
  return static_cast<int>(*value);
}

int Settings::size(Name name, std::optional<int> fallback) const {
  std::optional<int> value = count(name);
  if (!value) value = fallback;
  if (!value) reject(name, "is missing");
  if (*value == 0) reject(name, "is 0");
  return *value;
}

std::optional<bool> Settings::flag(Name name) const {
  if (is_gguf()) return checkpoint_->metadata.boolean(gguf_key(name));
  const Json* json = find(name);
  if (json == nullptr) return {};
  if (!json->is_boolean()) reject(name, "is not true or false");
  return json->get<bool>();
}

std::optional<std::string> Settings::text(Name name) const {
  if (is_gguf()) return checkpoint_->metadata.string(gguf_key(name));
  const Json* json = find(name);
  if (json == nullptr) return {};
  if (!json->is_string()) reject(name, "is not a string");
  return json->get<std::string>();
}

std::vector<std::string> Settings::texts(Name name) const {
  const Json* json = find(name);
  if (json == nullptr) return {};
  if (!json->is_array() ||
      !std::all_of(json->begin(), json->end(), [](const Json& item) { return item.is_string(); })) {
    reject(name, "is not a list of strings");
  }
  return json->get<std::vector<std::string>>();
}

std::optional<Settings> Settings::section(std::string_view key) const {
  Settings nested = *this;
  nested.json_ = find({key});
  if (nested.json_ == nullptr) return {};
  if (!nested.json_->is_object()) reject({key}, "is not an object");
  return nested;
}

void Settings::reject(Name name, std::string_view problem) const {
  fail(ErrorKind::kBadModel, "bad_setting", "{}: {} {} in {}; download the model again", checkpoint_->path,
       is_gguf() ? gguf_key(name) : std::string(name.transformers), problem, is_gguf() ? "the header" : "config.json");
}

void Settings::refuse(std::string_view code, std::string_view what) const {
  fail(ErrorKind::kBadModel, code, "{} uses {}, which Plimsoll cannot run; choose another model or file",
       checkpoint_->path, what);
}

}  // namespace plimsoll
