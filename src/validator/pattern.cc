#include "validator/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <utility>

#include "base/c_pointer.h"

namespace plimsoll::validator {
namespace {

constexpr size_t kLongestPattern = 4096;
constexpr uint32_t kMostHeapKiB = 256;
constexpr uint64_t kMostSteps = 2'000'000;
constexpr uint64_t kStepsForWork = 8;

/// PCRE2's own limit starts afresh at each position, and does not count the characters that one item passes over.
int count_step(pcre2_callout_block* block, void* data) {
  auto& [steps, position] = *static_cast<std::pair<uint64_t, size_t>*>(data);
  steps += 1 + (block->current_position > position ? block->current_position - position : 0) / 16;
  position = block->current_position;
  return steps > kMostSteps ? PCRE2_ERROR_CALLOUT : 0;
}

std::optional<bool> search(std::string_view pattern, std::string_view text, uint32_t options, uint64_t& work) {
  work += pattern.size();
  const CPointer<pcre2_compile_context, pcre2_compile_context_free> dialect(pcre2_compile_context_create(nullptr));
  pcre2_set_compile_extra_options(dialect.get(), PCRE2_EXTRA_ALT_BSUX);
  int error = 0;
  size_t offset = 0;
  options |= PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALLOW_EMPTY_CLASS | PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT;
  const CPointer<pcre2_code, pcre2_code_free> code(pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), options, &error, &offset, dialect.get()));
  if (!code) return std::nullopt;

  const CPointer<pcre2_match_context, pcre2_match_context_free> limits(pcre2_match_context_create(nullptr));
  std::pair<uint64_t, size_t> progress;
  pcre2_set_heap_limit(limits.get(), kMostHeapKiB);
  pcre2_set_callout(limits.get(), count_step, &progress);
  const CPointer<pcre2_match_data, pcre2_match_data_free> match(pcre2_match_data_create(1, nullptr));
  const int result =
      pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0, match.get(), limits.get());
  work += (progress.first + text.size()) / kStepsForWork;
  if (result < 0 && result != PCRE2_ERROR_NOMATCH) return std::nullopt;
  return result >= 0;
}

}  // namespace

std::optional<bool> contains_match(std::string_view pattern, std::string_view text, uint64_t& work) {
  if (pattern.size() > kLongestPattern) return std::nullopt;
  const std::optional<bool> found = search(pattern, text, 0, work);
  if (found != false || std::ranges::none_of(text, [](char byte) { return (byte & 0x80) != 0; })) return found;
  // In ECMA-262 \s has Unicode's spaces, and to Python's and Rust's validators \w and \d have more than ASCII too.
  return search(pattern, text, PCRE2_UCP, work);
}

}  // namespace plimsoll::validator
