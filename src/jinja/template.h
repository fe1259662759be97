#pragma once

// Parses and renders a Jinja template within limits.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/arithmetic.h"
#include "jinja/value.h"

namespace plimsoll::jinja {

constexpr uint64_t kMaxSourceBytes = 256 * kKiB;
constexpr uint64_t kMaxParsedBytes = 4 * kMiB;

struct RenderLimits {
  uint64_t max_bytes = 16 * kMiB;   ///< The live heap: variables, intermediate values and the result.
  uint64_t max_steps = 50'000'000;  ///< A step is a node evaluated, an item visited or a few bytes of text.
};

struct Syntax;

/// A parsed template, in the dialect that transformers sets up. Immutable, so threads may share it.
class Template {
 public:
  /// Throws kBadModel for bad syntax or a source beyond the limits.
  explicit Template(std::string source);

  /// `define` fills in the variables. It runs inside the limits, and no Value may outlive it elsewhere.
  PromptText render(const std::function<void(Dict&)>& define, const RenderLimits& limits) const;

  uint64_t resident_bytes() const { return resident_bytes_; }

 private:
  std::shared_ptr<const Syntax> syntax_;
  uint64_t resident_bytes_ = 0;
};

}  // namespace plimsoll::jinja
