#include <optional>

#include "formats/fuzz_support.h"
#include "formats/test_files.h"

namespace plimsoll {
namespace {

template <class Getter>
void try_getter(Getter getter) {
  try {
    getter();
  } catch (const Error& error) {
    if (error.code() != "bad_metadata") std::abort();
  }
}

/// The seeds' keys are single letters.
void call_getters(const GgufMetadata& metadata) {
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    const std::string key(1, letter);
    if (!metadata.contains(key)) continue;
    const std::optional<uint64_t> size = metadata.array_size(key);
    try_getter([&] { metadata.integer(key); });
    try_getter([&] { metadata.number(key); });
    try_getter([&] { metadata.boolean(key); });
    try_getter([&] { metadata.string(key); });
    try_getter([&] { metadata.integers(key); });
    try_getter([&] { metadata.numbers(key); });
    try_getter([&] {
      uint64_t count = 0;
      metadata.for_each_string(key, [&](std::string_view /*text*/) { ++count; });
      if (count != size) std::abort();
    });
  }
}

void fuzz(std::string_view input) {
  const std::vector<std::string> parts = split_files(input);
  const std::string first = "m-00001-of-00002.gguf";
  Checkpoint checkpoint;
  try {
    checkpoint = open_gguf("m", first, memory_files({{first, parts.front()}, {"m-00002-of-00002.gguf", parts.back()}}));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadModel) std::abort();
    return;
  }
  check_tensors(checkpoint);
  call_getters(checkpoint.metadata);
}

}  // namespace
}  // namespace plimsoll

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  plimsoll::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
