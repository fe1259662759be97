#include "hub/repository_cache.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/byte_source.h"
#include "hub/disk.h"
#include "hub/names.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

// Not the client's own COMMIT.json, whose presence makes its offline snapshot_download insist on every file.
constexpr const char* kOurListingSuffix = ".plimsoll.json";

std::string folder_name(std::string repository) {
  return "models--" + repository.replace(repository.find('/'), 1, "--");
}

/// Empty if it cannot be read.
std::string read_note(const fs::path& path, uint64_t limit) {
  try {
    return regular_file_size(path) ? open_file(path)->read_all(limit) : std::string();
  } catch (const Error&) {
    return {};
  }
}

bool write_note(const fs::path& path, std::string_view text) {
  try {
    replace_file(path, text);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

RepositoryCache::RepositoryCache(const fs::path& cache, const std::string& repository)
    : folder_(cache / folder_name(repository)), locks_(cache / ".locks" / folder_name(repository)) {}

std::optional<std::string> RepositoryCache::commit_of(const std::string& revision) const {
  std::string commit(trim_blanks(is_commit_id(revision) ? revision : read_note(folder_ / "refs" / revision, kKiB)));
  if (!is_commit_id(commit)) return std::nullopt;
  return commit;
}

void RepositoryCache::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) != commit) replace_file(folder_ / "refs" / revision, commit);
}

std::vector<std::string> RepositoryCache::snapshot_files(const std::string& commit) const {
  const fs::path folder = snapshot(commit);
  std::vector<std::string> names;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (regular_file_size(entry->path())) names.push_back(entry->path().lexically_relative(folder).string());
  }
  return names;
}

Download RepositoryCache::blob_download(const RemoteFile& file) const {
  return {.file = file,
          .whole = folder_ / "blobs" / file.checksum,
          .partial = folder_ / "blobs" / (file.checksum + ".incomplete"),
          .lock = locks_ / (file.checksum + ".lock")};
}

void RepositoryCache::link(const std::string& commit, const std::string& name, const std::string& checksum) const {
  const fs::path path = snapshot(commit) / name;
  replace_symlink(path, (folder_ / "blobs" / checksum).lexically_relative(path.parent_path()));
}

std::optional<Listing> RepositoryCache::listing(const std::string& commit) const {
  constexpr uint64_t kLargestListing = 16 * kMiB;
  for (const char* suffix : {kOurListingSuffix, ".json"}) {
    const std::string text = read_note(folder_ / "trees" / (commit + suffix), kLargestListing);
    if (text.empty()) continue;
    if (std::optional<Listing> listing = parse_listing(text)) return listing;
  }
  return std::nullopt;
}

void RepositoryCache::note_listing(const std::string& commit, const Listing& listing) const {
  write_note(folder_ / "trees" / (commit + kOurListingSuffix), dump_listing(listing));
}

bool RepositoryCache::is_noted_absent(const std::string& commit, const std::string& name) const {
  return regular_file_size(folder_ / ".no_exist" / commit / name).has_value();
}

void RepositoryCache::note_absent(const std::string& commit, const std::string& name) const {
  write_note(folder_ / ".no_exist" / commit / name, "");
}

}  // namespace plimsoll
