#pragma once

#include <string_view>
#include <vector>

#include "device/accelerator.h"

namespace plimsoll {

/// The devices that `name` could mean, which differ only in what it leaves out: memory, cores or form factor. Those
/// that it names in full come first.
std::vector<const Accelerator*> devices_named(std::string_view name, const std::vector<Accelerator>& catalogue);

}  // namespace plimsoll
