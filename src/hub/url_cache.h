#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace plimsoll {

/// Says where the GGUF file at a URL is kept, with its other parts if it is split.
class UrlCache {
 public:
  UrlCache(const std::filesystem::path& hub_cache, std::string url);

  /// Holds a folder for each URL, and beside it a file with the URL without its secrets.
  static std::filesystem::path root(const std::filesystem::path& hub_cache);
  static std::filesystem::path url_file_of(std::filesystem::path folder) { return folder += ".url"; }
  /// Holds the SHA-256 of a part as it arrived, since a server gives none.
  static std::filesystem::path checksum_file(std::filesystem::path folder, const std::string& part) {
    return folder += "." + part + ".sha256";
  }

  /// Of the part that the URL names.
  const std::string& name() const { return name_; }
  const std::vector<std::string>& parts() const { return parts_; }
  const std::filesystem::path& folder() const { return folder_; }
  std::string url_of(const std::string& part) const;

 private:
  std::string url_;
  std::string name_;
  std::vector<std::string> parts_;
  std::filesystem::path folder_;
};

}  // namespace plimsoll
