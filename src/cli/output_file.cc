#include "cli/output_file.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <random>
#include <utility>

#include "base/fail.h"
#include "base/file_descriptor.h"
#include "device/device.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

/// The end of a chain of links, which need not exist. A link in /proc, as /dev/stdout is, names an open descriptor
/// and not a place, so the chain ends there.
fs::path link_target(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMostLinks && fs::is_symlink(path, error); ++links) {
    const fs::path folder = fs::canonical(fs::absolute(path, error).parent_path(), error);
    if (folder.string().starts_with("/proc/")) break;
    path = folder / fs::read_symlink(path, error);
  }
  return path;
}

bool can_be_replaced(const fs::path& target) {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(target, ignored);
  return !target.empty() && (!fs::exists(status) || fs::is_regular_file(status));
}

bool starts_as_gguf(const std::string& path) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  char magic[4] = {};
  return file && ::pread(file.get(), magic, sizeof magic, 0) > 0 && std::string_view(magic, sizeof magic) == "GGUF";
}

bool is_named_as_model_file(const fs::path& path) {
  constexpr const char* kPatterns[] = {"config.json",   "*_config.json",   "*.index.json", "*.safetensors",
                                       "*.bin",         "tokenizer.*",     "vocab.*",      "merges.txt",
                                       "*tokens*.json", "chat_template.*", "*.jinja"};
  return std::ranges::any_of(kPatterns,
                             [&](const char* each) { return ::fnmatch(each, path.filename().c_str(), 0) == 0; });
}

/// Whichever model it is part of, a slip in a flag must not cost it.
void refuse_model_file(const std::string& path) {
  std::error_code error;
  for (const fs::path& each : {fs::absolute(path, error), fs::absolute(link_target(path), error)}) {
    const bool is_file = fs::is_regular_file(each, error);
    if (is_file && (each.extension() == ".safetensors" || starts_as_gguf(each))) {
      fail(ErrorKind::kUsage, "usage", "{} holds a model's weights; write to another file", path);
    }
    // The caches of the hub and of Ollama name each file by its digest.
    constexpr size_t kShortestDigest = 40;
    const bool is_cached = is_file && each.parent_path().filename() == "blobs" &&
                           each.filename().string().size() >= kShortestDigest && !each.has_extension();
    if (is_cached || (is_named_as_model_file(each) && fs::exists(each.parent_path() / "config.json", error))) {
      fail(ErrorKind::kUsage, "usage", "{} is one of a model's files; write to another file", path);
    }
  }
}

/// The files in the folder of a local model, which may be links to files of any name.
std::vector<std::string> files_of_model(const std::string& model) {
  std::error_code error;
  if (!fs::exists(model, error)) return {};
  std::vector<std::string> files;
  const fs::path folder = fs::is_directory(model, error) ? fs::path(model) : fs::absolute(model, error).parent_path();
  if (!fs::exists(folder / "config.json", error)) return {};
  for (const fs::path& each : {folder, folder / "additional_chat_templates"}) {
    for (const fs::directory_entry& entry : fs::directory_iterator(each, error)) {
      if (is_named_as_model_file(entry.path())) files.push_back(entry.path());
    }
  }
  return files;
}

void refuse_input(const std::string& path, const std::optional<std::string>& input) {
  if (input && *input != "-" && are_one_file(path, *input)) {
    fail(ErrorKind::kUsage, "usage", "{} is an input; write to another file", path);
  }
}

void refuse_own_file(const std::string& path) {
  const fs::path home = plimsoll_home();
  if (home.empty()) return;
  if (are_one_file(path, home / "history.sqlite3")) {
    fail(ErrorKind::kUsage, "usage", "{} is the history itself; name another file", path);
  }
  std::error_code error;
  const std::string within = fs::relative(fs::absolute(link_target(path), error), fs::absolute(home, error), error);
  for (const char* start : {"history.sqlite3", "calibration-v", "disks-v", "quantized/"}) {
    if (within.starts_with(start)) fail(ErrorKind::kUsage, "usage", "{} is Plimsoll's own; name another file", path);
  }
}

/// Where the group cannot be kept, its rights must not pass to another.
void copy_access(const struct stat& from, int to) {
  const bool keeps_group =
      ::fchown(to, from.st_uid, from.st_gid) == 0 || ::fchown(to, static_cast<uid_t>(-1), from.st_gid) == 0;
  ::fchmod(to, from.st_mode & (keeps_group ? 0777 : 0707));
}

}  // namespace

bool are_one_file(const std::string& first, const std::string& second) {
  std::error_code error;
  if (fs::equivalent(first, second, error)) return true;
  const auto resolved = [&](const std::string& path) {
    return fs::weakly_canonical(fs::absolute(link_target(path), error), error);
  };
  return !resolved(first).empty() && resolved(first) == resolved(second);
}

void check_output(const std::string& path, const Arguments& arguments) {
  std::error_code error;
  // A pipe or a device holds nothing to lose, and opening a pipe twice would end its reader.
  if (fs::is_other(path, error)) return;
  refuse_input(path, "/dev/stdin");
  for (const auto& input :
       {std::optional(arguments.model), arguments.file, arguments.plan_file, arguments.chat_template_file}) {
    refuse_input(path, input);
  }
  refuse_model_file(path);
  for (const std::string& model : {arguments.model, arguments.draft.value_or("")}) {
    for (const std::string& file : files_of_model(model)) refuse_input(path, file);
  }
  refuse_own_file(path);
  const OutputFile discarded(path);
}

OutputFile::OutputFile(std::string path, Readers readers) : path_(std::move(path)), target_(link_target(path_)) {
  // Appending keeps what a shell's >> has put in the file behind /dev/stdout.
  const int descriptor =
      can_be_replaced(target_) ? open_partial(readers) : ::open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  check(descriptor >= 0);
  file_ = ::fdopen(descriptor, "wb");
  check(file_ != nullptr);
}

int OutputFile::open_partial(Readers readers) {
  struct stat old {};
  const bool replaces = ::stat(target_.c_str(), &old) == 0;
  if (replaces && ::access(target_.c_str(), W_OK) != 0) return -1;
  partial_path_ = fmt::format("{}.{:08x}.partial", target_, std::random_device()());
  const mode_t mode = replaces || readers == Readers::kOwner ? 0600 : 0666;
  const int descriptor = ::open(partial_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor >= 0 && replaces) copy_access(old, descriptor);
  return descriptor;
}

OutputFile::~OutputFile() {
  if (file_ != nullptr) std::fclose(file_);
  if (!partial_path_.empty()) std::remove(partial_path_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  check(std::fwrite(bytes.data(), 1, bytes.size(), file_) == bytes.size());
}

void OutputFile::finish() {
  check(std::fclose(std::exchange(file_, nullptr)) == 0);
  check(partial_path_.empty() || std::rename(partial_path_.c_str(), target_.c_str()) == 0);
}

void OutputFile::check(bool succeeded) const {
  if (succeeded) return;
  fail(ErrorKind::kFailed, "write_failed", "cannot write {}: {}; check the folder, its permissions and its free space",
       path_, std::strerror(errno));
}

}  // namespace plimsoll
