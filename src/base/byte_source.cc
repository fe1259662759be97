#include "base/byte_source.h"

#include <algorithm>

#include "base/fail.h"
#include "base/reading_meter.h"

namespace plimsoll {
namespace {

class MemorySource final : public ByteSource {
 public:
  MemorySource(std::string name, std::string bytes) : name_(std::move(name)), bytes_(std::move(bytes)) {}

  const std::string& name() const override { return name_; }
  uint64_t size() const override { return bytes_.size(); }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    if (offset > size() || out.size() > size() - offset) fail_cut_short(name_, size());
    std::copy_n(reinterpret_cast<const std::byte*>(bytes_.data()) + offset, out.size(), out.data());
  }

 private:
  std::string name_;
  std::string bytes_;
};

}  // namespace

std::string ByteSource::read_string(uint64_t offset, size_t count) const {
  std::string bytes(count, '\0');
  if (count > 0) read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string ByteSource::read_all(uint64_t limit) const {
  if (size() > limit) {
    fail(ErrorKind::kBadModel, "file_too_large",
         "{} has {} bytes, above the limit of {}; check that it is the right file", name(), size(), limit);
  }
  ReadingMeter::report(name(), 0, size());
  return read_string(0, size());
}

void fail_cut_short(const std::string& name, uint64_t offset) {
  fail(ErrorKind::kBadModel, "truncated_file", "{} is cut short at byte {}; download it again", name, offset);
}

ByteSourcePtr memory_source(std::string name, std::string bytes) {
  return std::make_shared<MemorySource>(std::move(name), std::move(bytes));
}

}  // namespace plimsoll
