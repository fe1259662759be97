#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace plimsoll {

/// Reads bytes at any offset of a file, a buffer or a URL, from any thread.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  /// What to call it in a message.
  virtual const std::string& name() const = 0;
  virtual uint64_t size() const = 0;
  /// Fills `out` or throws: kBadModel past the end, kFailed on a read error.
  virtual void read(uint64_t offset, std::span<std::byte> out) const = 0;

  std::string read_string(uint64_t offset, size_t count) const;
  /// Everything; refuses (kBadModel) a source above `limit` bytes.
  std::string read_all(uint64_t limit) const;
};

using ByteSourcePtr = std::shared_ptr<const ByteSource>;

ByteSourcePtr memory_source(std::string name, std::string bytes);

[[noreturn]] void fail_cut_short(const std::string& name, uint64_t offset);

}  // namespace plimsoll
