#include "jinja/budget.h"

#include <algorithm>
#include <stdexcept>

namespace plimsoll::jinja {
namespace {

struct BudgetState {
  bool open;
  uint32_t line;
  uint64_t max_bytes;
  uint64_t live_bytes;
  uint64_t steps_left;
  uintptr_t stack_top;
};

thread_local BudgetState budget_state;

/// What malloc takes for a block, with its header and alignment.
constexpr uint64_t malloc_bytes(uint64_t bytes) { return std::max<uint64_t>(32, (bytes + 23) / 16 * 16); }

[[noreturn]] void fail_limit(std::string_view code, std::string_view what) {
  fail(ErrorKind::kBadModel, code, "the chat template {} at line {}; {}", what, budget_state.line, kRemedy);
}

[[noreturn]] void fail_memory() {
  if (budget_state.line == 0) {
    fail(ErrorKind::kDoesNotFit, "conversation_too_large",
         "the conversation is larger than the {} bytes set aside for it; shorten it or raise --ctx",
         budget_state.max_bytes);
  }
  fail_limit("template_memory_limit", fmt::format("needs more than {} bytes of memory", budget_state.max_bytes));
}

}  // namespace

Budget::Budget(uint64_t max_bytes, uint64_t max_steps) {
  if (budget_state.open) throw std::logic_error("a template was used inside another's render");
  // The cap keeps every permitted size below a container's max_size().
  budget_state = {.open = true,
                  .max_bytes = std::min(max_bytes, 1024 * kGiB),
                  .steps_left = max_steps,
                  .stack_top = reinterpret_cast<uintptr_t>(__builtin_frame_address(0))};
}

Budget::~Budget() { budget_state = {}; }

uint64_t Budget::live_bytes() const { return budget_state.live_bytes; }

void set_line(uint32_t line) { budget_state.line = line; }

void spend(uint64_t steps) {
  if (steps > budget_state.steps_left) fail_limit("template_step_limit", "does not finish within its limit of steps");
  budget_state.steps_left -= steps;
}

void check_recursion() {
  spend(1);
  // The last quarter is for the leaves and for unwinding.
  if (reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) + kStackBytes * 3 / 4 < budget_state.stack_top) {
    fail_limit("template_depth_limit", "nests or recurses too deeply");
  }
}

void require_room(uint64_t count, uint64_t size) {
  if (size > 0 && count > (budget_state.max_bytes - budget_state.live_bytes) / size) fail_memory();
}

void* allocate(size_t bytes) {
  if (bytes > budget_state.max_bytes || malloc_bytes(bytes) > budget_state.max_bytes - budget_state.live_bytes)
    fail_memory();
  spend(2 + bytes / 128);
  void* block = ::operator new(bytes);
  budget_state.live_bytes += malloc_bytes(bytes);
  return block;
}

void deallocate(void* block, size_t bytes) noexcept {
  if (budget_state.open) budget_state.live_bytes -= malloc_bytes(bytes);  // A parsed template outlives its budget.
  ::operator delete(block);
}

void throw_template_error(fmt::string_view format, fmt::format_args args) {
  fail(ErrorKind::kBadModel, "bad_template", "the chat template fails at line {}: {}; {}", budget_state.line,
       fmt::vformat(format, args), kRemedy);
}

}  // namespace plimsoll::jinja
