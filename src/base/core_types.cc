#include <fmt/ranges.h>

#include <utility>

#include "base/fail.h"
#include "base/json.h"
#include "base/json_fields.h"

namespace plimsoll {
namespace {

constexpr std::string_view kStatusNames[] = {"available", "unsupported", "unavailable"};
constexpr std::string_view kKindNames[] = {"exact", "conservative", "observational", "estimated"};
constexpr std::string_view kFormatNames[] = {"gguf", "safe_tensors"};

void phase_fields(auto& value, const auto& visit, bool with_experts) {
  PLIMSOLL_VISIT_FIELDS(tokens, gemm_attn, gemm_ffn, gemm_lm_head, attention, io_wait, other);
  if (!with_experts) return;
  PLIMSOLL_VISIT_FIELDS(expert_hits, expert_misses);
}

double total_ms(const PhaseProfile& phase) {
  return phase.gemm_attn.ms + phase.gemm_ffn.ms + phase.gemm_lm_head.ms + phase.attention.ms + phase.io_wait.ms +
         phase.other.ms;
}

}  // namespace

ModelResourceProfile ModelResourceProfile::unmeasured(std::string path, ArtifactFormat format) {
  return {.path = std::move(path), .artifact_format = format};
}

GenerateProfile GenerateProfile::from_phases(const PhaseProfile& prefill, const PhaseProfile& decode) {
  return {.prefill_ms = total_ms(prefill),
          .decode_ms = total_ms(decode),
          .gemm_attn_ms = prefill.gemm_attn.ms + decode.gemm_attn.ms,
          .gemm_ffn_ms = prefill.gemm_ffn.ms + decode.gemm_ffn.ms,
          .gemm_lm_head_ms = prefill.gemm_lm_head.ms + decode.gemm_lm_head.ms,
          .attention_ms = prefill.attention.ms + decode.attention.ms,
          .io_wait_ms = prefill.io_wait.ms + decode.io_wait.ms,
          .other_ms = prefill.other.ms + decode.other.ms,
          .prefill = prefill,
          .decode = decode};
}

void detail::fail_json_field(std::string_view key, std::string_view fault) {
  fail(ErrorKind::kUsage, "bad_json", "the JSON field \"{}\" {}; use JSON that Plimsoll wrote", key, fault);
}

size_t detail::find_json_name(const Json& json, const std::string_view* names, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    if (json.is_string() && json.get_ref<const std::string&>() == names[i]) return i;
  }
  fail(ErrorKind::kUsage, "bad_json", "the JSON value {} is unknown; use one of {}", printable(dump_json(json, -1)),
       fmt::join(names, names + count, ", "));
}

PLIMSOLL_JSON_ENUM(ObservationStatus, kStatusNames)
PLIMSOLL_JSON_ENUM(ObservationKind, kKindNames)
PLIMSOLL_JSON_ENUM(ArtifactFormat, kFormatNames)

PLIMSOLL_JSON_STRUCT(ModelResourceProfile, schema_version, path, artifact_format, model_family, architecture,
                     tensor_count, checkpoint_shards, stored_tensor_bytes, largest_stored_tensor_bytes,
                     materialized_parameter_bytes, pinned_parameter_bytes, largest_execution_group_bytes,
                     largest_adjacent_execution_groups_bytes, expert_parameter_bytes, lookup_table_bytes,
                     embedded_draft_layers)
PLIMSOLL_JSON_STRUCT(PartProfile, ms, bytes, operations)
PLIMSOLL_JSON_STRUCT(GenerateProfile, prefill_ms, decode_ms, gemm_attn_ms, gemm_ffn_ms, gemm_lm_head_ms, attention_ms,
                     io_wait_ms, other_ms, prefill, decode)

void to_json(Json& json, const PhaseProfile& phase) { phase_fields(phase, detail::FieldWriter(json), true); }

void from_json(const Json& json, PhaseProfile& phase) {
  phase = {};
  phase_fields(phase, detail::FieldReader{json}, json.contains("expert_hits"));  // Earlier releases wrote none.
}

}  // namespace plimsoll
