#include "formats/json_files.h"

#include <nlohmann/json.hpp>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/json_lexer.h"
#include "base/reading_meter.h"
#include "formats/sniff.h"

namespace plimsoll {
namespace {

constexpr uint64_t kLargestJsonFile = 16 * kMiB;
constexpr size_t kDeepestNesting = 64;

using Kind = JsonEvent::Kind;

/// nlohmann's SAX interface.
class Scanner {
 public:
  Scanner(std::string_view name, uint64_t held_bytes, const std::function<void(const JsonEvent&)>& visit)
      : name_(name), held_bytes_(held_bytes), visit_(visit) {}

  bool null() { return emit(Kind::kOtherValue); }
  bool boolean(bool /*value*/) { return emit(Kind::kOtherValue); }
  bool number_integer(int64_t /*value*/) { return emit(Kind::kOtherValue); }
  bool number_unsigned(uint64_t value) { return emit(Kind::kUnsigned, {}, value); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return emit(Kind::kOtherValue); }
  bool string(std::string& text) { return emit(Kind::kString, text); }
  bool binary(Json::binary_t& /*value*/) { return emit(Kind::kOtherValue); }
  bool start_object(size_t /*size*/) { return open(Kind::kObject); }
  bool start_array(size_t /*size*/) { return open(Kind::kArray); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(std::string& text) {
    key_ = text;
    return true;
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
  bool open(Kind kind) {
    if (depth_ == kDeepestNesting) {
      fail(ErrorKind::kBadModel, "bad_json", "{} nests deeper than {} levels; download it again", name_, depth_);
    }
    emit(kind);
    ++depth_;
    return true;
  }
  bool close() {
    --depth_;
    return emit(Kind::kEnd);
  }

  std::string_view name_;
  uint64_t held_bytes_;
  const std::function<void(const JsonEvent&)>& visit_;
  std::string key_;
  size_t depth_ = 0;
};

}  // namespace

std::shared_ptr<const Json> read_json_object(const ByteSource& source) {
  refuse_impostor(source, ExpectedContent::kJson);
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

}  // namespace plimsoll
