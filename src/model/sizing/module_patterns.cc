#include "model/sizing/module_patterns.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"

namespace plimsoll::sizing {
namespace {

// Real lists stay far below these limits, which bound the time that matching can take.
constexpr size_t kLongestPattern = 256;
constexpr size_t kMostGlobs = 1024;
constexpr size_t kMostExpressions = 128;
constexpr int kMostOperators = 10;

/// Python's expression as POSIX spells it, anchored as `re.match` does. Nothing for counts, look-around or
/// back-references.
std::optional<std::string> as_posix(std::string_view python) {
  std::string posix = "^(";
  int operators = 0;
  while (!python.empty()) {
    size_t taken = 1;
    if (python.starts_with("\\d") || python.starts_with("(?:")) {
      posix += python[0] == '(' ? "(" : "[0-9]";
      taken = python[0] == '(' ? 3 : 2;
    } else if (python.starts_with("\\.")) {
      posix += "[.]";
      taken = 2;
    } else if (python[0] == '\\' || python[0] == '{' || python.starts_with("(?")) {
      return {};
    } else {
      operators += std::string_view("*+?^$").find(python[0]) != std::string_view::npos ? 1 : 0;
      posix += python[0];
    }
    python.remove_prefix(taken);
  }
  if (operators > kMostOperators) return {};
  return posix + ")";
}

os::RegexSearch compile_expression(std::string_view python) {
  const std::optional<std::string> posix = as_posix(python);
  return posix ? os::compile_extended_regex(*posix) : nullptr;
}

}  // namespace

ModulePatterns::ModulePatterns(const ModelConfig& config, const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    bool understood = pattern.size() <= kLongestPattern;
    if (understood && pattern.starts_with("re:")) {
      expressions_.push_back(compile_expression(std::string_view(pattern).substr(3)));
      understood = expressions_.back() != nullptr && expressions_.size() <= kMostExpressions;
    } else if (understood && pattern.find('*') != std::string::npos) {
      globs_.push_back(pattern + ".*");  // With whatever the module holds.
      understood = globs_.size() <= kMostGlobs;
    } else {
      names_.insert(pattern);
    }
    if (understood) continue;
    config.refuse("unsupported_type", fmt::format("quantization by the pattern \"{}\"", printable(pattern, 60)));
  }
}

bool ModulePatterns::match(const std::string& module) const {
  if (match_spelling(module)) return true;
  // Multimodal checkpoints nest the text decoder in one of these two ways.
  if (match_spelling("language_model." + module)) return true;
  return module.starts_with("model.") && match_spelling("model.language_model." + module.substr(6));
}

bool ModulePatterns::match_spelling(const std::string& module) const {
  if (module.size() > kLongestPattern) return false;
  const std::string_view name = module;
  const std::string dotted = module + ".";
  for (size_t end = 1; end <= name.size(); ++end) {
    if (end < name.size() && name[end] != '.') continue;
    for (size_t begin = 0; begin < end && !names_.empty(); ++begin) {
      if ((begin == 0 || name[begin - 1] == '.') && names_.contains(name.substr(begin, end - begin))) return true;
    }
  }
  const auto fits = [&](const std::string& glob) { return os::matches_glob(glob.c_str(), dotted.c_str()); };
  if (std::ranges::any_of(globs_, fits)) return true;
  return std::ranges::any_of(expressions_, [&](const os::RegexSearch& search) { return search(module); });
}

}  // namespace plimsoll::sizing
