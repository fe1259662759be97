#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "device/accelerator.h"

namespace plimsoll {

/// The built-in devices, and then the user's. A row with a built-in id changes only the cells that it fills.
std::vector<Accelerator> parse_catalogue(std::string user_bytes = "", std::string_view user_file = "");

}  // namespace plimsoll
