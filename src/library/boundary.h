#pragma once

#include <new>

#include "base/fail.h"
#include "base/hosting.h"
#include "device/process_limits.h"

namespace plimsoll {

/// Every public call runs in this, so that it fails only with an Error.
template <class Call>
auto as_library(const Call& call) {
  is_hosted = true;
  try {
    return call();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw out_of_memory_error();
  } catch (const std::exception& error) {
    fail(ErrorKind::kFailed, "internal_error", "{}; please report this", printable(error.what(), 400));
  }
}

}  // namespace plimsoll
