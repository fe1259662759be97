#pragma once

namespace plimsoll {

enum class KvType { kF16, kF32, kQ8_0, kQ4_0 };
/// The most precise first.
constexpr KvType kKvTypes[] = {KvType::kF32, KvType::kF16, KvType::kQ8_0, KvType::kQ4_0};

constexpr const char* name_of(KvType type) {
  constexpr const char* kNames[] = {"f16", "f32", "q8_0", "q4_0"};
  return kNames[static_cast<int>(type)];
}

/// Everything that a plan decides. With a ModelSpec it determines the Program, and so the memory.
struct Choices {
  int context = 0;  ///< Tokens for each sequence.
  int parallel = 1;
  int threads = 1;
  KvType kv = KvType::kF16;
  int chunk = 0;         ///< The most tokens in one batch.
  int logit_rows = 1;    ///< The most rows of logits from one batch.
  int snapshots = 0;     ///< Saved copies of the state that cannot rewind.
  int draft_tokens = 0;  ///< The most guessed tokens that a pass checks, and may have to take back.
};

}  // namespace plimsoll
