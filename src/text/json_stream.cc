#include "text/json_stream.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/json_sax.h"
#include "base/strings.h"
#include "formats/sniff.h"
#include "text/limits.h"
#include "text/page_vector.h"

namespace plimsoll {
namespace {

constexpr size_t kChunkBytes = 32 * kKiB;
constexpr size_t kDeepestNesting = 32;
constexpr uint64_t kLargestValueBytes = kMiB;
constexpr uint64_t kTreeNodeBytes = 256;

/// Feeds the parser a chunk at a time, less the indentation that makes up most of a tokenizer.json.
class ChunkReader {
 public:
  struct Iterator {
    using iterator_category = std::input_iterator_tag;
    using value_type = char;
    using difference_type = std::ptrdiff_t;
    using pointer = const char*;
    using reference = char;

    char operator*() const { return *reader->next_; }
    Iterator& operator++() {
      ++reader->next_;
      return *this;
    }
    /// Only ever compared with the end.
    bool operator==(const Iterator& /*end*/) const { return reader->next_ == reader->end_ && !reader->refill(); }

    ChunkReader* reader;
  };

  explicit ChunkReader(const ByteSource& source) : source_(source), chunk_(kChunkBytes) {}

  /// The parser keeps what it reads from one string or number to the next, so that stretch is what is bounded.
  void note_value() { value_offset_ = offset_; }
  uint64_t longest_stretch() const { return longest_stretch_; }

 private:
  bool refill() {
    while (next_ == end_ && offset_ < source_.size()) {
      longest_stretch_ = std::max(longest_stretch_, offset_ - value_offset_);
      check_tokenizer_limit(longest_stretch_, kLargestValueBytes, "bytes in a JSON value");
      const std::span<char> bytes(chunk_.data(), std::min<uint64_t>(kChunkBytes, source_.size() - offset_));
      source_.read(offset_, std::as_writable_bytes(bytes));
      offset_ += bytes.size();
      next_ = bytes.data();
      end_ = simplify(bytes);
    }
    return next_ != end_;
  }

  char* simplify(std::span<char> bytes) {
    char* out = bytes.data();
    Place place = place_;
    for (char byte : bytes) {
      if (place == Place::kString) {
        if (byte == '"') place = Place::kBetween;
        if (byte == '\\') place = Place::kEscape;
      } else if (place == Place::kEscape) {
        place = Place::kString;
      } else if ((place == Place::kIndent && byte == ' ') || (place == Place::kWord && continues_word(byte))) {
        continue;
      } else if (byte == 'N' || byte == 'I') {
        place = Place::kWord;
        byte = '0';
      } else {
        place = byte == '"' ? Place::kString : byte == '\n' ? Place::kIndent : Place::kBetween;
      }
      *out++ = byte;
    }
    place_ = place;
    return out;
  }

  static bool continues_word(char byte) { return contains("aNnfity", byte); }

  enum class Place { kBetween, kIndent, kWord, kString, kEscape };

  const ByteSource& source_;
  PageVector<char> chunk_;
  const char* next_ = nullptr;
  const char* end_ = nullptr;
  Place place_ = Place::kBetween;
  uint64_t offset_ = 0;
  uint64_t value_offset_ = 0;
  uint64_t longest_stretch_ = 0;
};

/// Passes each part to the visitor, skips it, or adds it to the tree that the visitor has asked for.
class VisitorDispatcher : public JsonSax<VisitorDispatcher> {
 public:
  VisitorDispatcher(const ByteSource& source, ChunkReader& reader, JsonVisitor& visitor)
      : source_(source), reader_(reader), visitor_(visitor) {}

  bool string(std::string& text) {
    reader_.note_value();
    if (!branches_.empty()) {
      grow(text, text.size());
    } else if (!skipping()) {
      visitor_.text(path(), text);
    }
    return true;
  }

  bool key(std::string& text) {
    reader_.note_value();
    check_tokenizer_limit(text.size(), kLongestTokenBytes, "bytes in a token or key");
    keys_[depth_ - 1] = text;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) {
    fail(ErrorKind::kBadModel, "bad_json", "{} is not valid JSON ({}); download it again", source_.name(),
         json_error_text(error, 160));
  }

  uint64_t largest_tree_bytes() const { return largest_tree_bytes_; }

 private:
  friend class JsonSax<VisitorDispatcher>;

  JsonPath path() const { return {keys_.data(), depth_}; }
  bool skipping() const { return depth_ > skipped_depth_; }

  bool scalar(Json value) {
    if (value.is_number()) reader_.note_value();
    if (!branches_.empty()) {
      grow(std::move(value), 0);
    } else if (!skipping()) {
      visitor_.value(path(), value);
    }
    return true;
  }

  Json& grow(Json value, size_t text_bytes) {
    const std::string& name = keys_[depth_ - 1];
    tree_bytes_ += kTreeNodeBytes + name.size() + text_bytes;
    check_tokenizer_limit(tree_bytes_, kLargestValueBytes, "bytes in a JSON value");
    largest_tree_bytes_ = std::max(largest_tree_bytes_, tree_bytes_);
    Json& parent = *branches_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value)) : parent[name] = std::move(value);
  }

  bool open(bool is_array) {
    check_tokenizer_limit(depth_ + 1, kDeepestNesting, "levels of JSON");
    const auto container = [&] { return is_array ? Json::array() : Json::object(); };
    if (!branches_.empty()) {
      branches_.push_back(&grow(container(), 0));
    } else if (!skipping()) {
      const JsonVisitor::Take take = visitor_.open(path(), is_array);
      if (take == JsonVisitor::Take::kNothing) skipped_depth_ = depth_;
      if (take == JsonVisitor::Take::kWhole) {
        tree_ = container();
        tree_bytes_ = 0;
        branches_.push_back(&tree_);
      }
    }
    keys_[depth_++].clear();
    return true;
  }

  bool close(bool /*is_array*/) {
    --depth_;
    if (!branches_.empty()) {
      branches_.pop_back();
      if (branches_.empty()) visitor_.value(path(), tree_);
    } else if (depth_ == skipped_depth_) {
      skipped_depth_ = kDeepestNesting;
    } else if (!skipping()) {
      visitor_.close(path());
    }
    return true;
  }

  const ByteSource& source_;
  ChunkReader& reader_;
  JsonVisitor& visitor_;
  std::array<std::string, kDeepestNesting> keys_;
  size_t depth_ = 0;
  size_t skipped_depth_ = kDeepestNesting;
  Json tree_;
  std::vector<Json*> branches_;  ///< The open containers of `tree_`.
  uint64_t tree_bytes_ = 0;
  uint64_t largest_tree_bytes_ = 0;
};

}  // namespace

void JsonVisitor::text(JsonPath path, std::string_view text) { value(path, Json(std::string(text))); }

uint64_t stream_json(const ByteSource& source, JsonVisitor& visitor) {
  check_tokenizer_limit(source.size(), kLargestTokenizerFileBytes, "bytes in a file");
  reject_failed_download(source, ExpectedContent::kJson);
  ChunkReader reader(source);
  VisitorDispatcher dispatcher(source, reader, visitor);
  Json::sax_parse(ChunkReader::Iterator{&reader}, ChunkReader::Iterator{&reader}, &dispatcher);
  // The parser holds a string twice, in buffers that grow by doubling.
  return kChunkBytes + 6 * (reader.longest_stretch() + kChunkBytes) + 2 * dispatcher.largest_tree_bytes();
}

}  // namespace plimsoll
