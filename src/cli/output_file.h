#pragma once

#include <cstdio>
#include <string>
#include <string_view>

namespace plimsoll {

/// A file that the user asked for. An existing one is replaced only by a whole new one. Failures throw kFailed,
/// and a file of a model's weights is refused with kUsage.
class OutputFile {
 public:
  /// Throws now what opening `path` would throw after a long run. Leaves nothing behind.
  static void try_out(const std::string& path);

  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);
  void finish();

 private:
  void check(bool succeeded) const;

  std::string path_;
  std::string partial_path_;  ///< Empty when the target is a pipe or a device, which is written directly.
  std::FILE* file_ = nullptr;
};

}  // namespace plimsoll
