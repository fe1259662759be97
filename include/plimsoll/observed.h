#pragma once

// An Observed is a value together with how far it can be trusted.

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

namespace plimsoll {

enum class ObservationStatus { kAvailable, kUnsupported, kUnavailable };

/// How far a value can be trusted: counted, an upper bound, measured, or modelled.
enum class ObservationKind { kExact, kConservative, kObservational, kEstimated };

/// A value with its provenance, or the reason why there is none. An unknown is never a zero.
template <class T>
class Observed {
 public:
  Observed() = default;

  static Observed available(T value, ObservationKind kind, std::string source) {
    Observed observed(ObservationStatus::kAvailable, std::move(source));
    observed.value_ = std::move(value);
    observed.kind_ = kind;
    return observed;
  }
  static Observed exact(T value, std::string source) {
    return available(std::move(value), ObservationKind::kExact, std::move(source));
  }
  /// The question has no answer for this kind of thing.
  static Observed unsupported(std::string reason) { return {ObservationStatus::kUnsupported, std::move(reason)}; }
  /// There is an answer, but it could not be found.
  static Observed unavailable(std::string reason) { return {ObservationStatus::kUnavailable, std::move(reason)}; }

  ObservationStatus status() const { return status_; }
  bool has_value() const { return value_.has_value(); }
  /// Throws std::logic_error, with the reason, when there is no value.
  const T& value() const {
    if (!value_) throw std::logic_error("no observed value: " + note_);
    return *value_;
  }
  ObservationKind kind() const { return kind_; }
  /// Empty when there is no value.
  std::string source() const { return value_ ? note_ : std::string(); }
  /// Empty when there is a value.
  std::string reason() const { return value_ ? std::string() : note_; }

  bool operator==(const Observed&) const = default;

 private:
  Observed(ObservationStatus status, std::string note) : status_(status), note_(std::move(note)) {}

  ObservationStatus status_ = ObservationStatus::kUnavailable;
  std::optional<T> value_;
  ObservationKind kind_ = ObservationKind::kExact;
  std::string note_ = "not measured";
};

}  // namespace plimsoll
