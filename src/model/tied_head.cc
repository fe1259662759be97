#include "model/tied_head.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/fail.h"
#include "formats/dequantize.h"

namespace plimsoll {
namespace {

/// Up to 256 values from the start of a row.
std::vector<float> start_of_row(const Checkpoint& checkpoint, const TensorInfo& tensor, uint64_t row) {
  std::vector<float> values(std::min<uint64_t>(256, tensor.shape.back()));
  std::vector<std::byte> stored(stored_bytes(tensor.type, values.size()));
  checkpoint.shards[tensor.shard]->read(tensor.offset + row * stored_bytes(tensor.type, tensor.shape.back()), stored);
  dequantize(tensor.type, stored.data(), values);
  return values;
}

bool samples_agree(const Checkpoint& checkpoint, const TensorInfo& head, const TensorInfo& embedding) {
  if (head.shape != embedding.shape) return false;
  // One of them may have been rounded to a narrower type.
  const float tolerance = head.type == embedding.type ? 0 : 0x1p-7F;
  const auto agree = [=](float a, float b) { return !(std::abs(a - b) > tolerance * (std::abs(a) + 1e-5F)); };
  constexpr uint64_t kSamples = 64;
  const uint64_t rows = head.elements() / head.shape.back();
  for (uint64_t sample = 0; sample < kSamples; ++sample) {
    const uint64_t row = (rows - 1) * sample / (kSamples - 1);
    if (!std::ranges::equal(start_of_row(checkpoint, head, row), start_of_row(checkpoint, embedding, row), agree)) {
      return false;
    }
  }
  return true;
}

}  // namespace

void check_tied_head(const ModelSpec& spec, const Checkpoint& checkpoint) {
  if (!spec.is_tied()) return;
  const TensorInfo& embedding = checkpoint.tensors.all()[spec.weights[spec.embedding].sources[0].values];
  for (const char* name : {"lm_head.weight", "language_model.lm_head.weight"}) {
    const TensorInfo* head = checkpoint.tensors.find(name);
    if (head == nullptr || head == &embedding || !can_dequantize(head->type) || !can_dequantize(embedding.type))
      continue;
    if (samples_agree(checkpoint, *head, embedding)) continue;
    fail(ErrorKind::kBadModel, "head_is_not_tied",
         "{} ties its head to its embedding, but stores a different {}; set \"tie_word_embeddings\": false in its "
         "config.json",
         checkpoint.path, name);
  }
}

}  // namespace plimsoll
