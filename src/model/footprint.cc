#include "model/footprint.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace plimsoll {
namespace {

template <class Sum, class Of>
Sum sum_over(const std::vector<LayerFootprint>& layers, Sum sum, const Of& of) {
  for (const LayerFootprint& layer : layers) {
    if constexpr (std::is_same_v<Sum, Amount>) {
      sum += of(layer);
    } else {
      sum = checked_add(sum, of(layer));
    }
  }
  return sum;
}

Amount& amount_at(Footprint& footprint, const FootprintPart& part) {
  using enum FootprintPart::Place;
  switch (part.place) {
    case kEmbedding: return footprint.embedding;
    case kHead: return footprint.head;
    case kLookup: return footprint.lookup;
    case kTower: return footprint.towers;
    case kDraft: return footprint.draft;
    case kLayer: return footprint.layers.at(part.layer).dense;
    case kExperts: return footprint.layers.at(part.layer).routed;
    case kPinned: break;
  }
  return footprint.other_pinned;
}

}  // namespace

Amount& Amount::operator+=(const Amount& other) {
  parameters = checked_add(parameters, other.parameters);
  bytes = checked_add(bytes, other.bytes);
  return *this;
}

Amount LayerFootprint::active() const {
  if (experts == 0) return weights();
  const auto share = [&](uint64_t all) { return checked_mul(all / experts, experts_used); };
  return dense + Amount{share(routed.parameters), share(routed.bytes)};
}

uint64_t LayerFootprint::cached_width() const {
  return shares_kv ? 0 : checked_mul(kv_heads, checked_add(key_width, latent ? 0 : value_width));
}

uint64_t LayerFootprint::cached_tokens(uint64_t context) const {
  const uint64_t recent = window == 0 ? context : std::min<uint64_t>(context, window);
  return checked_add(recent, compression == 0 ? 0 : context / compression);
}

uint64_t LayerFootprint::cache_elements(uint64_t context) const {
  return checked_mul(cached_width(), cached_tokens(context));
}

uint64_t LayerFootprint::indexer_elements(uint64_t context) const {
  return checked_mul(indexer_width, context / std::max(compression, 1));
}

Amount Footprint::text() const {
  return sum_over(layers, pinned() + lookup, [](const LayerFootprint& layer) { return layer.weights(); });
}

Amount Footprint::routed() const {
  return sum_over(layers, Amount{}, [](const LayerFootprint& layer) { return layer.routed; });
}

Amount Footprint::read_per_token() const {
  return sum_over(layers, output(), [](const LayerFootprint& layer) { return layer.active(); });
}

uint64_t Footprint::cache_elements(uint64_t context) const {
  return sum_over(layers, uint64_t{0}, [&](const LayerFootprint& layer) { return layer.cache_elements(context); });
}

uint64_t Footprint::indexer_elements(uint64_t context) const {
  return sum_over(layers, uint64_t{0}, [&](const LayerFootprint& layer) { return layer.indexer_elements(context); });
}

uint64_t Footprint::state_elements() const {
  return sum_over(layers, uint64_t{0}, [](const LayerFootprint& layer) {
    return checked_add(layer.recurrent_state, layer.convolution_state);
  });
}

void Footprint::sum_parts() {
  embedding = head = other_pinned = lookup = towers = draft = {};
  for (LayerFootprint& layer : layers) layer.dense = layer.routed = {};
  bytes_by_type.clear();
  for (const FootprintPart& part : parts) {
    amount_at(*this, part) += part.amount;
    if (part.place == FootprintPart::Place::kTower || part.place == FootprintPart::Place::kDraft) continue;
    bytes_by_type[part.storage] = checked_add(bytes_by_type[part.storage], part.amount.bytes);
  }
}

}  // namespace plimsoll
