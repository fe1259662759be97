#pragma once

// Turns any exception into the Error that a user is shown.

#include "base/fail.h"
#include "device/process_limits.h"

namespace plimsoll {

/// Only within a `catch`. Rethrows what is no std::exception.
inline Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return out_of_memory_error();
  } catch (const std::exception& error) {
    return {ErrorKind::kFailed, "internal_error", printable(error.what(), 400) + "; please report this"};
  }
}

}  // namespace plimsoll
