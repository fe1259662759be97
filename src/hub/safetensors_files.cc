#include "hub/safetensors_files.h"

#include <set>

#include "base/arithmetic.h"
#include "formats/json_files.h"

namespace plimsoll {

std::vector<std::string> indexed_shards(const ByteSource& index) {
  constexpr uint64_t kLargestIndex = 64 * kMiB;
  std::set<std::string> shards;
  bool in_weight_map = false;
  scan_json(index.read_all(kLargestIndex), index.name(), [&](const JsonEvent& event) {
    if (event.depth == 1) in_weight_map = event.key == "weight_map";
    if (event.depth == 2 && in_weight_map && event.kind == JsonEvent::Kind::kString) shards.emplace(event.text);
  });
  return {shards.begin(), shards.end()};
}

}  // namespace plimsoll
