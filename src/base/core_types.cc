#include <utility>

#include "base/fail.h"
#include "base/json.h"
#include "plimsoll/json.h"

namespace plimsoll {
namespace {

using detail::FieldReader;
using detail::FieldWriter;

constexpr std::string_view kStatusNames[] = {"available", "unsupported", "unavailable"};
constexpr std::string_view kKindNames[] = {"exact", "conservative", "observational", "estimated"};
constexpr std::string_view kFormatNames[] = {"gguf", "safe_tensors"};

template <class Enum, size_t kCount>
void read_enum(const Json& json, const std::string_view (&names)[kCount], Enum& value) {
  value = static_cast<Enum>(detail::find_json_name(json, names, kCount));
}

void resource_fields(auto& profile, const auto& visit) {
  visit("schema_version", profile.schema_version);
  visit("path", profile.path);
  visit("artifact_format", profile.artifact_format);
  visit("model_family", profile.model_family);
  visit("architecture", profile.architecture);
  visit("tensor_count", profile.tensor_count);
  visit("checkpoint_shards", profile.checkpoint_shards);
  visit("stored_tensor_bytes", profile.stored_tensor_bytes);
  visit("largest_stored_tensor_bytes", profile.largest_stored_tensor_bytes);
  visit("materialized_parameter_bytes", profile.materialized_parameter_bytes);
  visit("pinned_parameter_bytes", profile.pinned_parameter_bytes);
  visit("largest_execution_group_bytes", profile.largest_execution_group_bytes);
  visit("largest_adjacent_execution_groups_bytes", profile.largest_adjacent_execution_groups_bytes);
  visit("expert_parameter_bytes", profile.expert_parameter_bytes);
  visit("lookup_table_bytes", profile.lookup_table_bytes);
  visit("embedded_draft_layers", profile.embedded_draft_layers);
}

void part_fields(auto& part, const auto& visit) {
  visit("ms", part.ms);
  visit("bytes", part.bytes);
  visit("operations", part.operations);
}

void phase_fields(auto& phase, const auto& visit) {
  visit("tokens", phase.tokens);
  visit("gemm_attn", phase.gemm_attn);
  visit("gemm_ffn", phase.gemm_ffn);
  visit("gemm_lm_head", phase.gemm_lm_head);
  visit("attention", phase.attention);
  visit("io_wait", phase.io_wait);
  visit("other", phase.other);
}

void expert_fields(auto& phase, const auto& visit) {
  visit("expert_hits", phase.expert_hits);
  visit("expert_misses", phase.expert_misses);
}

void generate_fields(auto& profile, const auto& visit) {
  visit("prefill_ms", profile.prefill_ms);
  visit("decode_ms", profile.decode_ms);
  visit("gemm_attn_ms", profile.gemm_attn_ms);
  visit("gemm_ffn_ms", profile.gemm_ffn_ms);
  visit("gemm_lm_head_ms", profile.gemm_lm_head_ms);
  visit("attention_ms", profile.attention_ms);
  visit("io_wait_ms", profile.io_wait_ms);
  visit("other_ms", profile.other_ms);
  visit("prefill", profile.prefill);
  visit("decode", profile.decode);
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
  std::string known;
  for (size_t i = 0; i < count; ++i) {
    if (json.is_string() && json.get_ref<const std::string&>() == names[i]) return i;
    known += fmt::format("{}{}", i == 0 ? "" : ", ", names[i]);
  }
  fail(ErrorKind::kUsage, "bad_json", "the JSON value {} is unknown; use one of {}", printable(dump_json(json, -1)),
       known);
}

void to_json(Json& json, ObservationStatus status) { json = kStatusNames[static_cast<size_t>(status)]; }
void from_json(const Json& json, ObservationStatus& status) { read_enum(json, kStatusNames, status); }

void to_json(Json& json, ObservationKind kind) { json = kKindNames[static_cast<size_t>(kind)]; }
void from_json(const Json& json, ObservationKind& kind) { read_enum(json, kKindNames, kind); }

void to_json(Json& json, ArtifactFormat format) { json = kFormatNames[static_cast<size_t>(format)]; }
void from_json(const Json& json, ArtifactFormat& format) { read_enum(json, kFormatNames, format); }

void to_json(Json& json, const ModelResourceProfile& profile) { resource_fields(profile, FieldWriter(json)); }
void from_json(const Json& json, ModelResourceProfile& profile) { resource_fields(profile, FieldReader{json}); }

void to_json(Json& json, const PartProfile& part) { part_fields(part, FieldWriter(json)); }
void from_json(const Json& json, PartProfile& part) { part_fields(part, FieldReader{json}); }

void to_json(Json& json, const PhaseProfile& phase) {
  const FieldWriter write(json);
  phase_fields(phase, write);
  expert_fields(phase, write);
}
void from_json(const Json& json, PhaseProfile& phase) {
  phase = {};
  phase_fields(phase, FieldReader{json});
  if (json.contains("expert_hits")) expert_fields(phase, FieldReader{json});  // Earlier releases wrote none.
}

void to_json(Json& json, const GenerateProfile& profile) { generate_fields(profile, FieldWriter(json)); }
void from_json(const Json& json, GenerateProfile& profile) { generate_fields(profile, FieldReader{json}); }

}  // namespace plimsoll
