#pragma once

namespace plimsoll {

/// A Phase is one of the two parts of a generation: reading the prompt, or writing the answer.
enum class Phase { kPrefill, kDecode };

inline const char* name_of(Phase phase) { return phase == Phase::kPrefill ? "prefill" : "decode"; }

}  // namespace plimsoll
