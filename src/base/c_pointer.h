#pragma once

// Owns an object of a C library, and frees it with that library's function.

#include <memory>

namespace plimsoll {

template <auto kFree>
struct CDeleter {
  void operator()(auto* object) const { kFree(object); }
};

template <class T, auto kFree>
using CPointer = std::unique_ptr<T, CDeleter<kFree>>;

}  // namespace plimsoll
