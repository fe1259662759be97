#include "formats/byte_reader.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "base/fail.h"

namespace plimsoll {
namespace {

constexpr uint64_t kLargestChunk = kMiB;

}  // namespace

// The buffer is left uninitialised, so that only the pages a chunk fills become resident.
ByteReader::ByteReader(ByteSourcePtr source, uint64_t begin, uint64_t end)
    : source_(std::move(source)),
      position_(begin),
      end_(std::min(end, source_->size())),
      buffer_(new char[std::min(kLargestChunk, end_ - begin)]) {}

void ByteReader::skip(uint64_t count) {
  require(count);
  unread_.remove_prefix(std::min<uint64_t>(count, unread_.size()));
  position_ += count;
}

void ByteReader::require(uint64_t count) const {
  if (count <= end_ - position_) return;
  if (count > source_->size() - position_) {
    fail(ErrorKind::kBadModel, "truncated_file",
         "{} is cut short or damaged: its header runs past its {} bytes; download it again", source_->name(),
         source_->size());
  }
  fail(ErrorKind::kBadModel, "header_too_large", "{} is damaged: its header runs past byte {}; download it again",
       source_->name(), end_);
}

void ByteReader::refill(size_t count) {
  if (count > kLongestTake) throw std::logic_error("ByteReader::take: more than kLongestTake");
  require(count);
  const size_t kept = unread_.size();
  const size_t filled = std::min<uint64_t>(chunk_, end_ - position_);
  if (kept != 0) std::memmove(buffer_.get(), unread_.data(), kept);
  source_->read(position_ + kept, std::as_writable_bytes(std::span(buffer_.get() + kept, filled - kept)));
  unread_ = {buffer_.get(), filled};
  chunk_ = std::min<uint64_t>(2 * chunk_, kLargestChunk);
}

}  // namespace plimsoll
