#pragma once

// A fingerprint identifies a model by its headers.

#include <string>

#include "formats/checkpoint.h"

namespace plimsoll {

/// Tells models apart by their headers, wherever the files are and however they are split: the tensors' names, types
/// and shapes, and the settings. It guards against mistakes, not forgery. Saved plans hold it, so it must never change.
std::string fingerprint_of(const Checkpoint& checkpoint);

}  // namespace plimsoll
