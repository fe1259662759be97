#pragma once

#include <cstddef>
#include <functional>
#include <span>

namespace plimsoll {

enum class ChildOutcome { kAnswered, kCrashed, kTimedOut, kNotStarted };

/// Runs `fill` in a forked copy of this process, and brings back what it wrote to `answer`. Whatever it loads,
/// allocates, prints or breaks goes with the copy.
ChildOutcome fill_in_child(std::span<std::byte> answer, const std::function<void()>& fill, double seconds);

}  // namespace plimsoll
