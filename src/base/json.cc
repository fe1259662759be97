#include "base/json.h"

#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/fail.h"
#include "base/utf8.h"

namespace plimsoll {
namespace {

constexpr size_t kDeepestNesting = 64;
constexpr size_t kMostValues = 1'000'000;  // A value takes up to about 200 bytes while the tree is built.

[[noreturn]] void fail_json(std::string_view name, std::string_view fault) {
  fail(ErrorKind::kBadModel, "bad_json", "{} {}; repair it or download it again", name, fault);
}

[[noreturn]] void fail_too_many_values(std::string_view name) {
  fail(ErrorKind::kBadModel, "bad_json", "{} has more than {} values; check that it is the right file", name,
       kMostValues);
}

/// Standard JSON, with `null` standing in for each of Python's bare NaN and Infinity.
struct StandardJson {
  std::string text;
  std::vector<float> nulls;  ///< The number that each `null` in the text stands for, in order; 0 for a true null.
};

/// The length of the string that `text` starts with, quotes included.
size_t string_length(std::string_view text) {
  size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

StandardJson standardize(std::string_view text, std::string_view name) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  static constexpr std::pair<std::string_view, float> kWords[] = {{"null", 0},
                                                                  {"NaN", std::numeric_limits<float>::quiet_NaN()},
                                                                  {"Infinity", kInfinity},
                                                                  {"-Infinity", -kInfinity}};

  StandardJson result;
  result.text.reserve(text.size());
  while (!text.empty()) {
    // The parser would take a zero byte for the end, and accept a file that goes on.
    if (text[0] == '\0') fail_json(name, "is not valid JSON (it holds a zero byte)");
    const auto* word = std::find_if(std::begin(kWords), std::end(kWords), [&](const auto& entry) {
      return text[0] == entry.first[0] && text.starts_with(entry.first);
    });
    if (word != std::end(kWords)) {
      if (result.nulls.size() == kMostValues) fail_too_many_values(name);
      result.text += "null";
      result.nulls.push_back(word->second);
      text.remove_prefix(word->first.size());
    } else {
      const size_t length = text[0] == '"' ? string_length(text) : 1;
      result.text += text.substr(0, length);
      text.remove_prefix(length);
    }
  }
  return result;
}

/// Builds the tree through nlohmann's SAX interface. The library's own builder searches an ordered object at each
/// insertion and copies its members as it grows, which takes minutes on a large one.
class TreeBuilder {
 public:
  TreeBuilder(std::string_view name, const std::vector<float>& nulls) : name_(name), nulls_(nulls), open_(1) {}

  Json take_root() { return std::move(open_[0].values.at(0)); }

  bool null() {
    const float number = nulls_.at(next_null_++);
    return add(number == 0 ? Json() : Json(number));
  }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& text) { return add(text); }
  bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open(); }
  bool start_array(size_t /*size*/) { return open(); }

  /// As in Python, a repeated key keeps its first place and its last value.
  bool key(std::string& text) {
    Container& object = open_.back();
    object.next_place = object.places.try_emplace(text, object.values.size()).first->second;
    return true;
  }

  bool end_array() { return add(std::move(close().values)); }

  bool end_object() {
    Container container = close();
    std::vector<const std::string*> keys(container.values.size());
    for (const auto& [text, place] : container.places) keys[place] = &text;
    Json::object_t members;
    members.reserve(keys.size());
    for (size_t i = 0; i < keys.size(); ++i) members.emplace_back(*keys[i], std::move(container.values[i]));
    return add(std::move(members));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) {
    const std::string_view what = error.what();
    fail_json(name_, fmt::format("is not valid JSON ({})", printable(what.substr(what.find(' ') + 1), 160)));
  }

 private:
  struct Container {
    Json::array_t values;
    std::map<std::string, size_t> places;  ///< Each key's index in `values`.
    size_t next_place = std::numeric_limits<size_t>::max();
  };

  bool open() {
    if (open_.size() > kDeepestNesting) {
      fail(ErrorKind::kBadModel, "bad_json", "{} nests deeper than {} levels; check that it is the right file", name_,
           kDeepestNesting);
    }
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  bool add(Json value) {
    if (++value_count_ > kMostValues) fail_too_many_values(name_);
    Container& parent = open_.back();
    if (parent.next_place < parent.values.size()) {
      parent.values[parent.next_place] = std::move(value);
    } else {
      parent.values.push_back(std::move(value));
    }
    return true;
  }

  std::string_view name_;
  const std::vector<float>& nulls_;
  std::vector<Container> open_;  ///< The first holds the root.
  size_t next_null_ = 0;
  size_t value_count_ = 0;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view name) {
  const std::optional<std::string> decoded = decode_saved_text(std::string(text));
  if (!decoded) fail_json(name, "is UTF-16 text that is damaged or cut short");
  const StandardJson standard = standardize(*decoded, name);
  TreeBuilder builder(name, standard.nulls);
  Json::sax_parse(standard.text, &builder);
  return builder.take_root();
}

std::string dump_json(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace plimsoll
