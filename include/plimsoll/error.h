#pragma once

// Error is the one exception that Plimsoll throws.

#include <stdexcept>
#include <string>
#include <utility>

namespace plimsoll {

/// What went wrong, broadly. The values are the command's exit statuses.
enum class ErrorKind {
  kFailed = 1,      ///< The disk or the network.
  kUsage = 2,       ///< The caller asked for something that makes no sense.
  kDoesNotFit = 3,  ///< The budget or the context is too small.
  kBadModel = 4,    ///< A damaged or unsupported model.
};

/// Every failure that Plimsoll reports. `what()` is one line with the cause and the remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, std::string code, const std::string& message)
      : std::runtime_error(message), kind_(kind), code_(std::move(code)) {}

  ErrorKind kind() const { return kind_; }
  /// A stable snake_case name for scripts, such as "truncated_file".
  const std::string& code() const { return code_; }

 private:
  ErrorKind kind_;
  std::string code_;
};

}  // namespace plimsoll
