#include "hub/lazy_source.h"

#include <mutex>
#include <utility>

namespace plimsoll {
namespace {

class LazySource final : public ByteSource {
 public:
  LazySource(std::string name, uint64_t size, std::function<ByteSourcePtr()> open)
      : name_(std::move(name)), size_(size), open_(std::move(open)) {}

  const std::string& name() const override { return name_; }
  uint64_t size() const override { return size_; }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    const std::lock_guard lock(mutex_);
    if (!opened_) opened_ = open_();
    opened_->read(offset, out);
  }

 private:
  std::string name_;
  uint64_t size_;
  std::function<ByteSourcePtr()> open_;
  mutable ByteSourcePtr opened_;
  mutable std::mutex mutex_;
};

}  // namespace

ByteSourcePtr open_lazily(std::string name, uint64_t size, std::function<ByteSourcePtr()> open) {
  return std::make_shared<LazySource>(std::move(name), size, std::move(open));
}

}  // namespace plimsoll
