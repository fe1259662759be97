#pragma once

#include <cstddef>
#include <functional>

namespace plimsoll {

/// Calls `request` for each index below `count`, eight at a time. After a failure no more are started, and the
/// failure of the lowest index is thrown.
void request_in_parallel(size_t count, const std::function<void(size_t)>& request);

}  // namespace plimsoll
