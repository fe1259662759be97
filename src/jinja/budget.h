#pragma once

// Limits the memory, steps and stack that a template may use.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/arithmetic.h"
#include "base/fail.h"

#if defined(__SANITIZE_ADDRESS__) || !defined(__OPTIMIZE__)
#define PLIMSOLL_LARGE_FRAMES
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define PLIMSOLL_LARGE_FRAMES
#endif
#endif

namespace plimsoll::jinja {

/// The stack that a parse or a render needs at most.
#ifdef PLIMSOLL_LARGE_FRAMES
constexpr uint64_t kStackBytes = 2048 * kKiB;
#else
constexpr uint64_t kStackBytes = 256 * kKiB;
#endif

constexpr std::string_view kRemedy = "use --raw, or give another template with --chat-template FILE";

/// The memory, work and stack that this thread's parse or render may still use. It is found through a thread-local,
/// so that every container is metered by its type alone and no allocation can be forgotten.
class Budget {
 public:
  Budget(uint64_t max_bytes, uint64_t max_steps);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  uint64_t live_bytes() const;
};

/// The line that errors name. It is 0 while the variables are copied in.
void set_line(uint32_t line);

void spend(uint64_t steps);
/// For a pass that looks at each byte of a text.
inline void spend_on_text(std::string_view text) { spend(1 + text.size() / 2); }
/// For a copy or a comparison, which move many bytes at a time.
inline void spend_on_block(size_t bytes) { spend(1 + bytes / 128); }
/// Starts every recursive function: spends a step, and refuses to go deeper than the stack allows.
void check_recursion();

/// Throws unless `count` more things of `size` bytes would fit.
void require_room(uint64_t count, uint64_t size);
void* allocate(size_t bytes);
void deallocate(void* block, size_t bytes) noexcept;

template <class T>
struct BudgetAllocator {
  using value_type = T;

  BudgetAllocator() = default;
  template <class Other>
  BudgetAllocator(const BudgetAllocator<Other>& /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer.
  T* allocate(size_t count) { return static_cast<T*>(jinja::allocate(count * sizeof(T))); }
  void deallocate(T* block, size_t count) noexcept { jinja::deallocate(block, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)
  bool operator==(const BudgetAllocator&) const = default;
};

using Text = std::basic_string<char, std::char_traits<char>, BudgetAllocator<char>>;
template <class T>
using Vector = std::vector<T, BudgetAllocator<T>>;

[[noreturn]] void throw_template_error(fmt::string_view format, fmt::format_args args);

/// Reports a fault of the template at the current line. Quote its text through `printable`, which bounds the size.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw_template_error(text_of_format(format), fmt::make_format_args(args...));
}

}  // namespace plimsoll::jinja
