#include "jinja/budget.h"

#include <algorithm>
#include <stdexcept>

namespace plimsoll::jinja {
namespace {

struct Account {
  bool open;
  uint32_t line;
  uint64_t max_bytes;
  uint64_t live_bytes;
  uint64_t steps_left;
  uintptr_t stack_top;
};

thread_local Account account;

/// What malloc takes for a block, with its header and alignment.
constexpr uint64_t model_sizes(uint64_t bytes) { return std::max<uint64_t>(32, (bytes + 23) / 16 * 16); }

[[noreturn]] void fail_limit(std::string_view code, std::string_view what) {
  fail(ErrorKind::kBadModel, code, "the chat template {} at line {}; {}", what, account.line, kRemedy);
}

[[noreturn]] void fail_memory() {
  if (account.line == 0) {
    fail(ErrorKind::kDoesNotFit, "conversation_too_large",
         "the conversation is larger than the {} bytes set aside for it; shorten it or raise --ctx", account.max_bytes);
  }
  fail_limit("template_memory_limit", fmt::format("needs more than {} bytes of memory", account.max_bytes));
}

}  // namespace

Budget::Budget(uint64_t max_bytes, uint64_t max_steps) {
  if (account.open) throw std::logic_error("a template was used inside another's render");
  // The cap keeps every permitted size below a container's max_size().
  account = {.open = true,
             .max_bytes = std::min(max_bytes, 1024 * kGiB),
             .steps_left = max_steps,
             .stack_top = reinterpret_cast<uintptr_t>(__builtin_frame_address(0))};
}

Budget::~Budget() { account = {}; }

uint64_t Budget::live_bytes() const { return account.live_bytes; }

void set_line(uint32_t line) { account.line = line; }

void spend(uint64_t steps) {
  if (steps > account.steps_left) fail_limit("template_step_limit", "does not finish within its limit of steps");
  account.steps_left -= steps;
}

void descend() {
  spend(1);
  // The last quarter is for the leaves and for unwinding.
  if (reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) + kStackBytes * 3 / 4 < account.stack_top) {
    fail_limit("template_depth_limit", "nests or recurses too deeply");
  }
}

void require_room(uint64_t count, uint64_t size) {
  if (size > 0 && count > (account.max_bytes - account.live_bytes) / size) fail_memory();
}

void* allocate(size_t bytes) {
  if (bytes > account.max_bytes || model_sizes(bytes) > account.max_bytes - account.live_bytes) fail_memory();
  spend(2 + bytes / 128);
  void* block = ::operator new(bytes);
  account.live_bytes += model_sizes(bytes);
  return block;
}

void deallocate(void* block, size_t bytes) noexcept {
  if (account.open) account.live_bytes -= model_sizes(bytes);  // A parsed template outlives its budget.
  ::operator delete(block);
}

void throw_template_error(fmt::string_view format, fmt::format_args args) {
  fail(ErrorKind::kBadModel, "bad_template", "the chat template fails at line {}: {}; {}", account.line,
       fmt::vformat(format, args), kRemedy);
}

}  // namespace plimsoll::jinja
