#include "base/json.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <nlohmann/json.hpp>
#include <numeric>
#include <vector>

#include "base/fail.h"
#include "base/json_sax.h"
#include "base/reading_meter.h"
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
  std::string text;          ///< Empty if the text was standard already.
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
  const std::string_view whole = text;
  size_t copied = 0;
  while (!text.empty()) {
    // The parser would take a zero byte for the end, and accept a file that goes on.
    if (text[0] == '\0') fail_json(name, "is not valid JSON (it holds a zero byte)");
    const auto* word = std::find_if(std::begin(kWords), std::end(kWords), [&](const auto& entry) {
      return text[0] == entry.first[0] && text.starts_with(entry.first);
    });
    if (word != std::end(kWords)) {
      if (result.nulls.size() == kMostValues) fail_too_many_values(name);
      if (word != std::begin(kWords)) {
        const size_t start = whole.size() - text.size();
        if (copied == 0) result.text.reserve(whole.size());
        result.text.append(whole.substr(copied, start - copied)).append("null");
        copied = start + word->first.size();
      }
      result.nulls.push_back(word->second);
      text.remove_prefix(word->first.size());
    } else {
      text.remove_prefix(text[0] == '"' ? string_length(text) : 1);
    }
  }
  if (copied > 0) result.text += whole.substr(copied);
  return result;
}

/// Builds the tree through nlohmann's SAX interface. The library's own builder searches an ordered object at each
/// insertion and copies its members as it grows, which takes minutes on a large one.
class TreeBuilder : public JsonSax<TreeBuilder> {
 public:
  /// `text_bytes` are held beside the tree while it is built.
  TreeBuilder(std::string_view name, const std::vector<float>& nulls, uint64_t text_bytes)
      : name_(name), nulls_(nulls), text_bytes_(text_bytes) {}

  Json take_root() { return std::move(values_.at(0)); }

  bool scalar(Json value) {
    const float number = value.is_null() ? nulls_.at(next_null_++) : 0;
    return add(number == 0 ? std::move(value) : Json(number));
  }
  bool string(std::string& text) {
    keep(kBlockBytes + heap_bytes(text));
    return add(text);
  }

  bool key(std::string& text) {
    keep(sizeof(std::string) + heap_bytes(text));
    keys_.push_back(text);
    return true;
  }

  bool open(bool /*is_array*/) {
    if (starts_.size() == kDeepestNesting) {
      fail(ErrorKind::kBadModel, "bad_json", "{} nests deeper than {} levels; check that it is the right file", name_,
           kDeepestNesting);
    }
    keep(kBlockBytes);
    starts_.push_back(std::ssize(values_));
    return true;
  }

  bool close(bool is_array) {
    const ptrdiff_t count = std::ssize(values_) - starts_.back();
    starts_.pop_back();
    return is_array ? add_array(count) : add_object(count);
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) {
    fail_json(name_, fmt::format("is not valid JSON ({})", json_error_text(error, 160)));
  }

 private:
  bool add_array(ptrdiff_t count) {
    const auto first = values_.end() - count;
    Json::array_t elements(std::make_move_iterator(first), std::make_move_iterator(values_.end()));
    values_.erase(first, values_.end());
    return add(std::move(elements));
  }

  bool add_object(ptrdiff_t count) {
    const auto keys = keys_.end() - count;
    const auto values = values_.end() - count;
    // As in Python, a repeated key keeps its first place and its last value.
    std::vector<uint32_t> by_key(count);
    std::iota(by_key.begin(), by_key.end(), 0);
    std::ranges::stable_sort(by_key, [&](uint32_t a, uint32_t b) { return keys[a] < keys[b]; });
    std::vector<bool> is_repeat(count);
    for (ptrdiff_t i = count - 1; i > 0; --i) {
      if (keys[by_key[i]] != keys[by_key[i - 1]]) continue;
      values[by_key[i - 1]] = std::move(values[by_key[i]]);
      is_repeat[by_key[i]] = true;
    }
    Json::object_t members;
    members.reserve(count);
    for (ptrdiff_t i = 0; i < count; ++i) {
      if (!is_repeat[i]) members.emplace_back(std::move(keys[i]), std::move(values[i]));
    }
    keys_.erase(keys, keys_.end());
    values_.erase(values, values_.end());
    return add(std::move(members));
  }

  /// A string's or a container's own record on the heap, with malloc's headers.
  static constexpr uint64_t kBlockBytes = 48;

  static uint64_t heap_bytes(const std::string& text) { return text.size() < 16 ? 0 : text.size() + 24; }

  /// Members wait here until their container closes, and nlohmann lists values once more to destroy them.
  void keep(uint64_t bytes) const {
    const uint64_t waiting = (sizeof(std::string) + 12) * keys_.size() + 3 * sizeof(Json) * values_.size();
    ReadingMeter::report(name_, bytes, text_bytes_ + waiting);
  }

  bool add(Json value) {
    if (++value_count_ > kMostValues) fail_too_many_values(name_);
    keep(sizeof(Json));
    values_.push_back(std::move(value));
    return true;
  }

  std::string_view name_;
  const std::vector<float>& nulls_;
  uint64_t text_bytes_;
  // The members of all the open containers, the innermost's last. A deque grows without a second copy.
  std::deque<std::string> keys_;
  std::deque<Json> values_;
  std::vector<ptrdiff_t> starts_;
  size_t next_null_ = 0;
  size_t value_count_ = 0;
};

}  // namespace

uint64_t json_lexer_bytes(std::string_view text) {
  size_t longest = 0;
  while (!text.empty()) {
    const size_t length = text[0] == '"' ? string_length(text) : std::min(text.find_first_of("\",", 1), text.size());
    longest = std::max(longest, length);
    text.remove_prefix(length);
  }
  return 4 * longest;  // As it was written and as it was read, each in a buffer that doubles.
}

Json parse_json(std::string_view text, std::string_view name) {
  uint64_t text_bytes = text.size();
  std::optional<std::string> decoded;
  if (text.starts_with('\xef') || text.starts_with('\xfe') || text.starts_with('\xff')) {  // A byte-order mark.
    text_bytes *= text.starts_with('\xef') ? 2 : 5;
    ReadingMeter::report(name, 0, text_bytes);
    decoded = decode_saved_text(std::string(text));
    if (!decoded) fail_json(name, "is UTF-16 text that is damaged or cut short");
    text = *decoded;
  }
  const StandardJson standard = standardize(text, name);
  text_bytes += standard.text.capacity() + sizeof(float) * standard.nulls.capacity() + json_lexer_bytes(text);
  ReadingMeter::report(name, 0, text_bytes);
  if (!standard.text.empty()) text = standard.text;
  TreeBuilder builder(name, standard.nulls, text_bytes);
  Json::sax_parse(text.begin(), text.end(), &builder);
  return builder.take_root();
}

std::string json_error_text(const Json::exception& error, size_t limit) {
  const std::string_view what = error.what();
  return printable(what.substr(what.find(' ') + 1), limit);
}

const Json* find_member(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

std::string string_member(const Json& object, const char* key) {
  const Json* value = find_member(object, key);
  return value != nullptr && value->is_string() ? value->get<std::string>() : "";
}

std::string dump_json(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace plimsoll
