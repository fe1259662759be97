#include "formats/safetensors_header.h"

#include <cstring>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "base/reading_meter.h"
#include "formats/json_files.h"
#include "formats/sniff.h"
#include "formats/tensor_checks.h"

namespace plimsoll {
namespace {

constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kLargestHeader = 100'000'000;  // The format's own limit.

using Kind = JsonEvent::Kind;

/// Gathers {"NAME": {"dtype": "F32", "shape": [...], "data_offsets": [BEGIN, END]}, ...}.
class HeaderParser {
 public:
  explicit HeaderParser(const ByteSource& source) : source_(source) {}

  void visit(const JsonEvent& event) {
    if (event.depth == 1) return visit_entry(event);
    if (!entry_) return;
    if (event.depth == 2) return visit_field(*entry_, event);
    if (list_ == nullptr) return;
    if (event.kind != Kind::kUnsigned) refuse(*entry_, "has a size or offset that is not a whole number");
    if (list_->size() == kMostDimensions) refuse(*entry_, "has too many dimensions or offsets");
    list_->push_back(event.number);
  }

  std::vector<TensorInfo> take_tensors() { return std::move(tensors_); }

 private:
  struct Entry {
    std::string name;
    std::optional<TensorType> type;
    std::optional<std::vector<uint64_t>> shape;
    std::vector<uint64_t> offsets;
  };

  [[noreturn]] void refuse(const Entry& entry, std::string_view fault) const {
    fail_damaged(source_, "bad_tensor", fmt::format("tensor {} {}", printable(entry.name), fault));
  }

  void visit_entry(const JsonEvent& event) {
    if (event.kind == Kind::kEnd) {
      if (entry_) tensors_.push_back(checked_tensor(*entry_));
      entry_.reset();
    } else if (event.key != "__metadata__") {
      const Entry& entry = entry_.emplace(Entry{std::string(event.key)});
      if (event.kind != Kind::kObject) refuse(entry, "is not described by an object");
      if (entry.name.size() > kLongestTensorName) refuse(entry, "has too long a name");
    }
  }

  void visit_field(Entry& entry, const JsonEvent& event) {
    list_ = nullptr;
    if (event.kind == Kind::kArray && event.key == "shape") list_ = &entry.shape.emplace();
    if (event.kind == Kind::kArray && event.key == "data_offsets") list_ = &entry.offsets;
    if (event.kind != Kind::kString || event.key != "dtype") return;
    entry.type = safetensors_tensor_type(event.text);
    if (!entry.type) {
      fail(ErrorKind::kBadModel, "unknown_tensor_type",
           "tensor {} in {} has the unknown type {}; download the model's BF16 or GGUF version", printable(entry.name),
           source_.name(), printable(event.text));
    }
  }

  TensorInfo checked_tensor(const Entry& entry) const {
    if (!entry.type || !entry.shape || entry.offsets.size() != 2)
      refuse(entry, "lacks a dtype, a shape or two offsets");
    if (entry.offsets[1] < entry.offsets[0]) refuse(entry, "ends before it begins");
    TensorInfo tensor{.name = entry.name, .type = *entry.type, .shape = *entry.shape, .offset = entry.offsets[0]};
    tensor.bytes = checked_tensor_bytes(tensor, source_);
    if (tensor.elements() % type_info(tensor.type).block_values != 0) refuse(entry, "does not fill whole bytes");
    if (const uint64_t held = entry.offsets[1] - entry.offsets[0]; held != tensor.bytes) {
      refuse(entry, fmt::format("has {} bytes where its shape and type need {}", held, tensor.bytes));
    }
    return tensor;
  }

  const ByteSource& source_;
  std::optional<Entry> entry_;             ///< Empty inside __metadata__.
  std::vector<uint64_t>* list_ = nullptr;  ///< The entry's array that is being read.
  std::vector<TensorInfo> tensors_;
};

uint64_t read_header_length(const ByteSource& source) {
  char start[kLengthBytes + 1] = {};
  if (source.size() >= sizeof start) source.read(0, std::as_writable_bytes(std::span(start)));
  uint64_t length = 0;
  std::memcpy(&length, start, kLengthBytes);
  if (length == 0 || length > kLargestHeader || start[kLengthBytes] != '{') {
    refuse_impostor(source, ExpectedContent::kWeights);
    fail_damaged(source, "bad_header", "it does not start with a safetensors header of at most 100 MB");
  }
  if (length > source.size() - kLengthBytes) {
    fail(ErrorKind::kBadModel, "truncated_file",
         "{} is cut short: its header runs past its {} bytes; download it again", source.name(), source.size());
  }
  return length;
}

}  // namespace

std::vector<TensorInfo> read_safetensors_header(const ByteSource& source) {
  const uint64_t length = read_header_length(source);
  ReadingMeter::report(source.name(), 0, length);
  std::string header(length, '\0');
  source.read(kLengthBytes, std::as_writable_bytes(std::span(header)));
  HeaderParser parser(source);
  scan_json(header, "the header of " + source.name(), [&](const JsonEvent& event) { parser.visit(event); });
  std::vector<TensorInfo> tensors = parser.take_tensors();
  place_tensors(tensors, kLengthBytes + header.size(), source);
  return tensors;
}

}  // namespace plimsoll
