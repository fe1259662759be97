#pragma once

// Converts the public value types to and from JSON.

#include <concepts>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "plimsoll/error.h"
#include "plimsoll/generate_profile.h"
#include "plimsoll/observed.h"
#include "plimsoll/precision.h"
#include "plimsoll/resource_profile.h"
#include "plimsoll/tuner_features.h"

// The core types as JSON, for nlohmann::json and nlohmann::ordered_json alike: `json j = profile` and
// `j.get<GenerateProfile>()`. An absent optional is null. Reading ignores unknown fields, and throws an Error (kUsage,
// "bad_json") for a missing field, a value of the wrong type or an unknown name.

namespace plimsoll {

void to_json(nlohmann::ordered_json& json, ObservationStatus status);
void from_json(const nlohmann::ordered_json& json, ObservationStatus& status);
void to_json(nlohmann::ordered_json& json, ObservationKind kind);
void from_json(const nlohmann::ordered_json& json, ObservationKind& kind);
void to_json(nlohmann::ordered_json& json, ArtifactFormat format);
void from_json(const nlohmann::ordered_json& json, ArtifactFormat& format);
void to_json(nlohmann::ordered_json& json, const ModelResourceProfile& profile);
void from_json(const nlohmann::ordered_json& json, ModelResourceProfile& profile);
void to_json(nlohmann::ordered_json& json, const PartProfile& part);
void from_json(const nlohmann::ordered_json& json, PartProfile& part);
void to_json(nlohmann::ordered_json& json, const PhaseProfile& phase);
void from_json(const nlohmann::ordered_json& json, PhaseProfile& phase);
void to_json(nlohmann::ordered_json& json, const GenerateProfile& profile);
void from_json(const nlohmann::ordered_json& json, GenerateProfile& profile);
void to_json(nlohmann::ordered_json& json, Precision precision);
void from_json(const nlohmann::ordered_json& json, Precision& precision);
void to_json(nlohmann::ordered_json& json, const ComputeCapability& capability);
void from_json(const nlohmann::ordered_json& json, ComputeCapability& capability);
void to_json(nlohmann::ordered_json& json, const PrecisionCapabilities& capabilities);
void from_json(const nlohmann::ordered_json& json, PrecisionCapabilities& capabilities);
void to_json(nlohmann::ordered_json& json, QuantType type);
void from_json(const nlohmann::ordered_json& json, QuantType& type);
void to_json(nlohmann::ordered_json& json, KernelType type);
void from_json(const nlohmann::ordered_json& json, KernelType& type);
void to_json(nlohmann::ordered_json& json, const TunerHardware& hardware);
void from_json(const nlohmann::ordered_json& json, TunerHardware& hardware);
void to_json(nlohmann::ordered_json& json, const TunerFeatures& features);
/// Also throws "bad_feature", as the builder does.
void from_json(const nlohmann::ordered_json& json, TunerFeatures& features);

namespace detail {

[[noreturn]] void fail_json_field(std::string_view key, std::string_view fault);
/// The place of a JSON string among an enum's names.
size_t find_json_name(const nlohmann::ordered_json& json, const std::string_view* names, size_t count);

/// Visitors of a struct's fields, so that one list of them serves both directions.
struct FieldWriter {
  explicit FieldWriter(nlohmann::ordered_json& target) : json(target) { json = nlohmann::ordered_json::object(); }

  nlohmann::ordered_json& json;

  template <class T>
  void operator()(const char* key, const T& value) const {
    json[key] = value;
  }
  template <class T>
  void operator()(const char* key, const std::optional<T>& value) const {
    json[key] = value ? nlohmann::ordered_json(*value) : nlohmann::ordered_json();
  }
};

struct FieldReader {
  const nlohmann::ordered_json& json;

  template <class T>
  void operator()(const char* key, T& value) const {
    const auto field = json.find(key);
    if (field == json.end()) fail_json_field(key, "is missing");
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      // The library would wrap -1 and truncate 1.5.
      const bool fits = field->is_number_unsigned()
                            ? std::in_range<T>(field->template get<uint64_t>())
                            : field->is_number_integer() && std::in_range<T>(field->template get<int64_t>());
      if (!fits) fail_json_field(key, "is not a whole number in its range");
    }
    try {
      field->get_to(value);
    } catch (const nlohmann::ordered_json::exception&) {
      fail_json_field(key, "has the wrong type");
    }
  }
  template <class T>
  void operator()(const char* key, std::optional<T>& value) const {
    value.reset();
    if (json.contains(key) && !json[key].is_null()) (*this)(key, value.emplace());
  }
};

template <class T, class... Types>
concept OneOf = (std::same_as<T, Types> || ...);

template <class T>
inline constexpr bool kIsCoreType = OneOf<T, ObservationStatus, ObservationKind, ArtifactFormat, ModelResourceProfile,
                                          PartProfile, PhaseProfile, GenerateProfile, Precision, ComputeCapability,
                                          PrecisionCapabilities, QuantType, KernelType, TunerHardware, TunerFeatures>;
template <class T>
inline constexpr bool kIsCoreType<Observed<T>> = true;

}  // namespace detail

template <class T>
void to_json(nlohmann::ordered_json& json, const Observed<T>& observed) {
  const detail::FieldWriter write(json);
  write("status", observed.status());
  if (!observed.has_value()) return write("reason", observed.reason());
  write("value", observed.value());
  write("kind", observed.kind());
  write("source", observed.source());
}

template <class T>
void from_json(const nlohmann::ordered_json& json, Observed<T>& observed) {
  const detail::FieldReader read{json};
  ObservationStatus status{};
  std::string note;
  read("status", status);
  if (status != ObservationStatus::kAvailable) {
    read("reason", note);
    observed =
        status == ObservationStatus::kUnsupported ? Observed<T>::unsupported(note) : Observed<T>::unavailable(note);
    return;
  }
  T value{};
  ObservationKind kind{};
  read("value", value);
  read("kind", kind);
  read("source", note);
  observed = Observed<T>::available(std::move(value), kind, note);
}

// nlohmann::json goes through the ordered form.

template <class T>
requires detail::kIsCoreType<T>
void to_json(nlohmann::json& json, const T& value) { json = nlohmann::json(nlohmann::ordered_json(value)); }

template <class T>
requires detail::kIsCoreType<T>
void from_json(const nlohmann::json& json, T& value) { nlohmann::ordered_json(json).get_to(value); }

}  // namespace plimsoll
