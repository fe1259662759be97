#pragma once

#include <string>

namespace plimsoll {

/// A Finding is something that the user should know about a model or a plan.
struct Finding {
  enum class Level { kInfo, kWarning, kError };

  Level level;
  std::string code;
  std::string detail;
};

}  // namespace plimsoll
