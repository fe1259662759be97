#pragma once

// Hands a text to another program without showing it on a command line, which every user can read.

#include <string>
#include <string_view>

#include "os/file.h"

namespace plimsoll::os {

/// A file in memory that only this user can open. It is in no folder, so it goes with this process however that ends.
class PrivateFile {
 public:
  /// Throws kFailed if it cannot be written.
  explicit PrivateFile(std::string_view text);

  /// By which other processes open it.
  std::string path() const;

 private:
  File file_;
};

}  // namespace plimsoll::os
