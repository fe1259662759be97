#pragma once

// Parses the device catalogue, and matches names against it.

#include <string>
#include <string_view>
#include <vector>

#include "device/accelerator.h"

namespace plimsoll {

/// The built-in devices, and then the user's. A row with a built-in id changes only the cells that it fills.
std::vector<Accelerator> parse_catalogue(std::string user_bytes = "", std::string_view user_file = "");

/// The devices that `name` could mean, which differ only in what it leaves out: memory, cores or form factor. Those
/// that it names in full come first.
std::vector<const Accelerator*> devices_named(std::string_view name, const std::vector<Accelerator>& catalogue);

}  // namespace plimsoll
