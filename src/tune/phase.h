#pragma once

namespace plimsoll {

enum class Phase { kPrefill, kDecode };

inline const char* name_of(Phase phase) { return phase == Phase::kPrefill ? "prefill" : "decode"; }

}  // namespace plimsoll
