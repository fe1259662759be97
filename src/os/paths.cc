#include "os/paths.h"

#include <algorithm>

namespace plimsoll::os {

std::vector<std::string> folder_entries(const std::filesystem::path& folder, std::error_code& error) {
  std::vector<std::string> names;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> folder_entries(const std::filesystem::path& folder) {
  std::error_code ignored;
  return folder_entries(folder, ignored);
}

std::filesystem::path nearest_existing(std::filesystem::path path) {
  std::error_code ignored;
  while (path.has_relative_path() && !std::filesystem::exists(path, ignored)) path = path.parent_path();
  return path;
}

}  // namespace plimsoll::os
