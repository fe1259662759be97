#pragma once

// Takes a free-form tool's text out of the JSON arguments that the model wrote it in, as they come.

#include <cstdint>
#include <string>
#include <string_view>

namespace plimsoll::protocol {

class FreeFormInput {
 public:
  /// Each returns the text that has become certain.
  std::string push(std::string_view json);
  std::string finish();

 private:
  enum class Stage : uint8_t { kBefore, kInside, kAfter, kElsewhere };

  void find_start();
  std::string take_whole_characters();

  Stage stage_ = Stage::kBefore;
  std::string pending_;
};

}  // namespace plimsoll::protocol
