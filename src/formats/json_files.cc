#include "formats/json_files.h"

#include <nlohmann/json.hpp>
#include <set>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/json_sax.h"
#include "base/reading_meter.h"
#include "formats/sniff.h"

namespace plimsoll {
namespace {

constexpr uint64_t kLargestJsonFile = 16 * kMiB;
constexpr size_t kDeepestNesting = 64;

using Kind = JsonEvent::Kind;

class Scanner : public JsonSax<Scanner> {
 public:
  Scanner(std::string_view name, uint64_t held_bytes, const std::function<void(const JsonEvent&)>& visit)
      : name_(name), held_bytes_(held_bytes), visit_(visit) {}

  bool scalar(const Json& value) {
    return value.is_number_unsigned() ? emit(Kind::kUnsigned, {}, value.get<uint64_t>()) : emit(Kind::kOtherValue);
  }
  bool string(std::string& text) { return emit(Kind::kString, text); }
  bool key(std::string& text) {
    key_ = text;
    return true;
  }
  bool open(bool is_array) {
    if (depth_ == kDeepestNesting) {
      fail(ErrorKind::kBadModel, "bad_json", "{} nests deeper than {} levels; download it again", name_, depth_);
    }
    emit(is_array ? Kind::kArray : Kind::kObject);
    ++depth_;
    return true;
  }

  bool close(bool /*is_array*/) {
    --depth_;
    return emit(Kind::kEnd);
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& /*error*/) {
    fail(ErrorKind::kBadModel, "bad_json", "{} is not valid JSON at byte {}; download it again", name_, position);
  }

 private:
  bool emit(Kind kind, std::string_view text = {}, uint64_t number = 0) {
    held_bytes_ += key_.size();  // The visitor may keep each key until the end.
    ReadingMeter::report(name_, 0, held_bytes_);
    visit_({kind, depth_, key_, text, number});
    key_.clear();
    return true;
  }

  std::string_view name_;
  uint64_t held_bytes_;
  const std::function<void(const JsonEvent&)>& visit_;
  std::string key_;
  size_t depth_ = 0;
};

}  // namespace

std::shared_ptr<const Json> read_json_object(const ByteSource& source) {
  reject_failed_download(source, ExpectedContent::kJson);
  auto json = std::make_shared<const Json>(parse_json(source.read_all(kLargestJsonFile), source.name()));
  if (!json->is_object()) {
    fail(ErrorKind::kBadModel, "bad_json", "{} does not hold a JSON object; download it again", source.name());
  }
  return json;
}

bool names_model_type(const Json& object) { return object.contains("model_type"); }

void scan_json(std::string_view text, std::string_view name, const std::function<void(const JsonEvent&)>& visit) {
  const uint64_t held_bytes = text.size() + json_lexer_bytes(text);
  ReadingMeter::report(name, 0, held_bytes);
  Scanner scanner(name, held_bytes, visit);
  Json::sax_parse(text.begin(), text.end(), &scanner);
}

void scan_shard_index(const ByteSource& index, const std::function<void(const JsonEvent&)>& visit) {
  constexpr uint64_t kLargestIndex = 64 * kMiB;
  bool in_weight_map = false;
  scan_json(index.read_all(kLargestIndex), index.name(), [&](const JsonEvent& event) {
    if (event.depth == 1) in_weight_map = event.kind == Kind::kObject && event.key == "weight_map";
    if (event.depth == 2 && in_weight_map) visit(event);
  });
}

std::vector<std::string> indexed_shards(const ByteSource& index) {
  std::set<std::string> shards;
  scan_shard_index(index, [&](const JsonEvent& entry) {
    if (entry.kind == JsonEvent::Kind::kString) shards.emplace(entry.text);
  });
  return {shards.begin(), shards.end()};
}

}  // namespace plimsoll
