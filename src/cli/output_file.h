#pragma once

// The files that commands write for the user.

#include <cstdio>
#include <string>
#include <string_view>

#include "cli/arguments.h"

namespace plimsoll {

/// Throws now what writing `path` would throw after a long run, and kUsage if it is one of the command's inputs, a
/// model's file or Plimsoll's own, by whatever name or link. Leaves nothing behind.
void check_output(const std::string& path, const Arguments& arguments);

/// Whether two paths are one file, or would be once it is written.
bool are_one_file(const std::string& first, const std::string& second);

/// An existing file is replaced only by a whole new one, which has its mode and owner. A link stays, and its target is
/// replaced. Failures throw kFailed.
class OutputFile {
 public:
  /// Who may read a new file. What holds the user's text, or gives it away, is private.
  enum class Readers { kUsual, kOwner };

  explicit OutputFile(std::string path, Readers readers = Readers::kUsual);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);
  void finish();

 private:
  int open_partial(Readers readers);
  void check(bool succeeded) const;

  std::string path_;
  std::string target_;        ///< Where its links lead.
  std::string partial_path_;  ///< Empty when the target is a pipe or a device, which is written directly.
  std::FILE* file_ = nullptr;
};

}  // namespace plimsoll
