#include "model/families/registry.h"

#include <algorithm>
#include <iterator>

namespace plimsoll {

std::span<const Family> all_families() {
  static const std::vector<Family> kFamilies = [] {
    std::vector<Family> all;
#define PLIMSOLL_ADD_FAMILIES(file) std::ranges::move(file##_families(), std::back_inserter(all));
    PLIMSOLL_FAMILY_FILES(PLIMSOLL_ADD_FAMILIES)
#undef PLIMSOLL_ADD_FAMILIES
    return all;
  }();
  return kFamilies;
}

const Family* find_family(std::string_view architecture, bool is_gguf) {
  for (const Family& family : all_families()) {
    if (std::ranges::count(is_gguf ? family.gguf_architectures : family.model_types, architecture) > 0) return &family;
  }
  return nullptr;
}

}  // namespace plimsoll
