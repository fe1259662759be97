#include "base/json.h"

#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "base/fail.h"

namespace plimsoll {
namespace {

constexpr size_t kDeepestNesting = 64;

/// Standard JSON, with `null` standing in for each of Python's bare NaN and Infinity.
struct StandardJson {
  std::string text;
  std::vector<std::optional<double>> nulls;  ///< What each `null` in the text stands for, in order.
};

StandardJson standardize(std::string_view text, std::string_view name) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  static constexpr std::pair<std::string_view, std::optional<double>> kWords[] = {
      {"null", std::nullopt},
      {"NaN", std::numeric_limits<double>::quiet_NaN()},
      {"Infinity", kInfinity},
      {"-Infinity", -kInfinity}};

  StandardJson result;
  result.text.reserve(text.size());
  size_t depth = 0;
  bool in_string = false;
  while (!text.empty()) {
    const char next = text[0];
    const auto* word = std::end(kWords);
    if (!in_string) {
      word = std::find_if(std::begin(kWords), word, [&](const auto& entry) { return text.starts_with(entry.first); });
      if (next == '[' || next == '{') ++depth;
      if ((next == ']' || next == '}') && depth > 0) --depth;
      if (depth > kDeepestNesting) {
        fail(ErrorKind::kBadModel, "bad_json", "{} nests deeper than {} levels; check that it is the right file", name,
             kDeepestNesting);
      }
    }
    if (word != std::end(kWords)) {
      result.text += "null";
      result.nulls.push_back(word->second);
      text.remove_prefix(word->first.size());
      continue;
    }
    const std::string_view taken = text.substr(0, in_string && next == '\\' ? 2 : 1);
    if (next == '"') in_string = !in_string;
    result.text += taken;
    text.remove_prefix(taken.size());
  }
  return result;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view name) {
  const StandardJson standard = standardize(text, name);
  size_t next_null = 0;
  const auto restore_numbers = [&](int /*depth*/, Json::parse_event_t event, Json& value) {
    if (event == Json::parse_event_t::value && value.is_null()) {
      if (const std::optional<double>& number = standard.nulls.at(next_null++)) value = *number;
    }
    return true;
  };
  try {
    return Json::parse(standard.text, restore_numbers);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    fail(ErrorKind::kBadModel, "bad_json", "{} is not valid JSON ({}); repair it or download it again", name,
         printable(what.substr(what.find(' ') + 1), 160));
  }
}

std::string dump_json(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace plimsoll
