#pragma once

#include <set>
#include <string>
#include <vector>

#include "model/model_config.h"
#include "os/patterns.h"

namespace plimsoll::sizing {

/// ModulePatterns matches a quantization_config's list of modules: whole or partial dotted names, shell patterns, and
/// "re:" expressions. A module matches if it or one that holds it does.
class ModulePatterns {
 public:
  /// Throws "unsupported_type" for an expression that is not simple.
  ModulePatterns(const ModelConfig& config, const std::vector<std::string>& patterns);

  bool match(const std::string& module) const;
  /// How many patterns `match` has to try one by one.
  size_t slow_patterns() const { return globs_.size() + expressions_.size(); }

 private:
  bool match_spelling(const std::string& module) const;

  std::set<std::string, std::less<>> names_;
  std::vector<std::string> globs_;
  std::vector<os::RegexSearch> expressions_;
};

}  // namespace plimsoll::sizing
