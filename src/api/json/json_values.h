#pragma once

// Writes the values that several JSON reports share.

#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>

#include "base/finding.h"
#include "base/json.h"

namespace plimsoll {

inline const char* name_of(Finding::Level level) {
  return level == Finding::Level::kInfo ? "info" : level == Finding::Level::kWarning ? "warning" : "error";
}

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

inline Json findings_json(std::span<const Finding> findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) {
    list.push_back({{"level", name_of(finding.level)}, {"code", finding.code}, {"detail", finding.detail}});
  }
  return list;
}

}  // namespace plimsoll
