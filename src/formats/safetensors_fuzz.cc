#include <nlohmann/json.hpp>

#include "formats/fuzz_support.h"
#include "formats/test_files.h"

namespace plimsoll {
namespace {

/// config.json, then either the weights, or an index and the shards "1" and "2".
OpenModelFile folder_from(std::string_view input) {
  const std::vector<std::string> files = split_files(input);
  if (files.size() <= 2) return memory_files({{"config.json", files.front()}, {kSafetensorsFile, files.back()}});
  return memory_files({{"config.json", files[0]}, {kSafetensorsIndex, files[1]}, {"1", files[2]}, {"2", files.back()}});
}

void fuzz(std::string_view input) {
  Checkpoint checkpoint;
  try {
    checkpoint = open_safetensors("m", folder_from(input));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadModel) std::abort();
    return;
  }
  check_tensors(checkpoint);
  const std::string config = dump_json(*checkpoint.config);
  if (dump_json(parse_json(config, "the dumped config")) != config) std::abort();
}

}  // namespace
}  // namespace plimsoll

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  plimsoll::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
