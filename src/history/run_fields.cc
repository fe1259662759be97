#include "history/run_fields.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/fail.h"
#include "base/json.h"
#include "base/strings.h"

namespace plimsoll {
namespace {

constexpr size_t kLongestRecordText = 200;
constexpr size_t kMostMapEntries = 96;
/// Below 2^53, so that a double holds every whole number exactly.
constexpr double kLargestAmount = 1e15;
constexpr double kLargestCount = 1e9;
constexpr double kLastTimeMs = 253402300799999;  // The end of the year 9999.

std::string shown_value(const FieldValue& value) {
  const auto* text = std::get_if<std::string>(&value);
  return text != nullptr ? fmt::format("\"{}\"", printable(*text, 40)) : fmt::format("{}", std::get<double>(value));
}

[[noreturn]] void reject_field(std::string_view name, const FieldValue& value, std::string_view expected) {
  fail(ErrorKind::kUsage, "bad_run", "{} cannot be {}; write {}", name, shown_value(value), expected);
}

double checked_number(std::string_view name, const FieldValue& value, bool is_whole, double least, double most) {
  const auto* number = std::get_if<double>(&value);
  if (number == nullptr || !(*number >= least && *number <= most) || (is_whole && *number != std::floor(*number))) {
    reject_field(name, value, fmt::format("a {}number from {:g} to {:g}", is_whole ? "whole " : "", least, most));
  }
  return *number;
}

template <class Value>
std::map<std::string, Value> checked_map(std::string_view name, const FieldValue& value) {
  constexpr bool kOfText = std::is_same_v<Value, std::string>;
  const auto reject = [&] {
    reject_field(name, value,
                 fmt::format("a JSON object of up to {} {}", kMostMapEntries, kOfText ? "strings" : "numbers"));
  };
  const auto* text = std::get_if<std::string>(&value);
  if (text == nullptr || text->size() > 2 * kMostMapEntries * kLongestRecordText) reject();
  const Json object = Json::parse(*text, nullptr, false);
  if (!object.is_object() || object.size() > kMostMapEntries) reject();
  std::map<std::string, Value> map;
  for (const auto& [key, member] : object.items()) {
    if (kOfText ? !member.is_string() : !member.is_number()) reject();
    map[record_text(key)] = member.template get<Value>();
    if constexpr (kOfText) map[record_text(key)] = record_text(member.template get<std::string>());
  }
  return map;
}

/// Each `member` is a function from a record, const or not, to one of its members.
class FieldList {
 public:
  template <class Member>
  void text(const std::string& name, Member member) {
    add(
        name, RunField::Kind::kText, [member](const RunRecord& run) { return FieldValue(member(run)); },
        [=](RunRecord& run, const FieldValue& value) {
          if (!std::holds_alternative<std::string>(value)) reject_field(name, value, "text");
          member(run) = record_text(std::get<std::string>(value));
        });
  }

  template <class Member>
  void number(const std::string& name, Member member, double least, double most) {
    using enum RunField::Kind;
    using Number = typename decltype(std::optional(member(std::declval<RunRecord&>())))::value_type;
    const auto get = [member](const RunRecord& run) {
      const std::optional<Number> known = member(run);
      return known ? FieldValue(static_cast<double>(*known)) : FieldValue();
    };
    const RunField::Kind kind = std::is_same_v<Number, bool> ? kFlag : std::is_integral_v<Number> ? kWhole : kReal;
    add(name, kind, get, [=](RunRecord& run, const FieldValue& value) {
      member(run) = static_cast<Number>(checked_number(name, value, std::is_integral_v<Number>, least, most));
    });
  }

  template <class Member>
  void map(const std::string& name, Member member) {
    using Value = typename std::remove_reference_t<decltype(member(std::declval<RunRecord&>()))>::mapped_type;
    const auto get = [member](const RunRecord& run) {
      return member(run).empty() ? FieldValue() : FieldValue(dump_json(member(run), -1));
    };
    add(name, RunField::Kind::kMap, get,
        [=](RunRecord& run, const FieldValue& value) { member(run) = checked_map<Value>(name, value); });
  }

  std::vector<RunField> fields;

 private:
  void add(const std::string& name, RunField::Kind kind, decltype(RunField::get) get, decltype(RunField::set) set) {
    fields.push_back({name, kind, std::move(get), [set = std::move(set)](RunRecord& run, const FieldValue& value) {
                        if (!std::holds_alternative<std::monostate>(value)) set(run, value);
                      }});
  }
};

template <class Value>
auto member_at(Value RunRecord::*member) {
  return [member](auto& run) -> auto& { return run.*member; };
}

template <class Part, class Value>
auto member_at(Part RunRecord::*part, Value Part::*member) {
  return [ part, member ](auto& run) -> auto& { return run.*part.*member; };
}

void add_phase_fields(FieldList& list, const std::string& prefix, PhaseRecord RunRecord::*phase) {
  constexpr double kSlowest = 1e-9;
  constexpr double kFastest = 1e12;
  list.number(prefix + "tokens", member_at(phase, &PhaseRecord::tokens), 0, kLargestCount);
  list.number(prefix + "depth", member_at(phase, &PhaseRecord::depth), 0, kLargestCount);
  list.number(prefix + "sequences", member_at(phase, &PhaseRecord::sequences), 1, kLargestCount);
  list.number(prefix + "tps", member_at(phase, &PhaseRecord::measured_tps), kSlowest, kFastest);
  list.number(prefix + "spread", member_at(phase, &PhaseRecord::spread), 0, 1000);
  list.number(prefix + "predicted_tps", member_at(phase, &PhaseRecord::predicted_tps), kSlowest, kFastest);
  list.number(prefix + "predicted_low", member_at(phase, &PhaseRecord::predicted_low), 0, kFastest);
  list.number(prefix + "predicted_high", member_at(phase, &PhaseRecord::predicted_high), kSlowest, kFastest);
  list.number(prefix + "cost_model_tps", member_at(phase, &PhaseRecord::cost_model_tps), kSlowest, kFastest);
  list.map(prefix + "cost_model_seconds", member_at(phase, &PhaseRecord::cost_model_seconds));
  list.map(prefix + "cost_model_rates", member_at(phase, &PhaseRecord::cost_model_rates));
  list.number(prefix + "roofline_tps", member_at(phase, &PhaseRecord::roofline_tps), kSlowest, kFastest);
  list.map(prefix + "measured_seconds", member_at(phase, &PhaseRecord::measured_seconds));
}

void add_device_fields(FieldList& list) {
  constexpr auto kHardware = &RunRecord::hardware;
  list.text("machine", member_at(&RunRecord::machine));
  list.text("build", member_at(&RunRecord::build));
  list.text("engine", member_at(&RunRecord::engine));
  list.text("device", member_at(&RunRecord::device));
  list.number("device_count", member_at(&RunRecord::device_count), 1, kLargestCount);
  list.text("kernels", member_at(&RunRecord::kernels));
  list.number("bandwidth_gbs", member_at(kHardware, &TunerHardware::mem_bw_gbs), 1e-9, 1e9);
  list.number("compute_tflops", member_at(kHardware, &TunerHardware::compute_tflops), 1e-12, 1e9);
  list.number("cores", member_at(kHardware, &TunerHardware::sm_count), 1, kLargestCount);
  list.number("l2_mib", member_at(kHardware, &TunerHardware::l2_cache_mb), 0, 1e9);
  list.number("is_zero_copy", member_at(kHardware, &TunerHardware::is_zero_copy), 0, 1);
  list.number("is_cpu", member_at(kHardware, &TunerHardware::is_cpu), 0, 1);
}

void add_model_fields(FieldList& list) {
  constexpr auto kShape = &RunRecord::shape;
  list.text("model", member_at(&RunRecord::model));
  list.text("fingerprint", member_at(&RunRecord::fingerprint));
  list.text("family", member_at(&RunRecord::family));
  list.text("precision", member_at(&RunRecord::precision));
  list.number("parameters", member_at(kShape, &ModelShape::parameters), 1, kLargestAmount);
  list.number("active_parameters", member_at(kShape, &ModelShape::active_parameters), 1, kLargestAmount);
  list.number("weight_bytes", member_at(kShape, &ModelShape::weight_bytes), 1, kLargestAmount);
  list.number("width", member_at(kShape, &ModelShape::width), 1, kLargestCount);
  list.number("layers", member_at(kShape, &ModelShape::layers), 1, kLargestCount);
  list.number("heads", member_at(kShape, &ModelShape::heads), 1, kLargestCount);
  list.number("kv_heads", member_at(kShape, &ModelShape::kv_heads), 1, kLargestCount);
  list.number("head_width", member_at(kShape, &ModelShape::head_width), 1, kLargestCount);
  list.number("vocabulary", member_at(kShape, &ModelShape::vocabulary), 1, kLargestCount);
  list.number("experts", member_at(kShape, &ModelShape::experts), 0, kLargestCount);
  list.number("recurrent_layers", member_at(kShape, &ModelShape::recurrent_layers), 0, kLargestCount);
}

void add_choice_fields(FieldList& list) {
  list.text("mode", member_at(&RunRecord::mode));
  list.text("weights", member_at(&RunRecord::weights));
  list.text("kv", member_at(&RunRecord::kv));
  list.text("draft", member_at(&RunRecord::draft));
  list.number("context", member_at(&RunRecord::context), 1, kLargestCount);
  list.number("parallel", member_at(&RunRecord::parallel), 1, kLargestCount);
  list.number("threads", member_at(&RunRecord::threads), 1, kLargestCount);
  list.number("chunk", member_at(&RunRecord::chunk), 1, kLargestCount);
  list.map("settings", member_at(&RunRecord::settings));
}

std::vector<RunField> list_run_fields() {
  FieldList list;
  list.text("id", member_at(&RunRecord::id));
  list.number("time", member_at(&RunRecord::time_ms), 0, kLastTimeMs);
  list.fields.back().kind = RunField::Kind::kTime;
  list.text("source", member_at(&RunRecord::source));
  add_device_fields(list);
  add_model_fields(list);
  add_choice_fields(list);
  add_phase_fields(list, "prefill_", &RunRecord::prefill);
  add_phase_fields(list, "decode_", &RunRecord::decode);
  list.number("repetitions", member_at(&RunRecord::repetitions), 1, kLargestCount);
  list.number("load_ms", member_at(&RunRecord::load_ms), 0, kLargestAmount);
  list.number("planned_peak_bytes", member_at(&RunRecord::planned_peak_bytes), 0, kLargestAmount);
  list.number("peak_rss_bytes", member_at(&RunRecord::peak_rss_bytes), 0, kLargestAmount);
  list.number("disk_read_bytes", member_at(&RunRecord::disk_read_bytes), 0, kLargestAmount);
  return std::move(list.fields);
}

}  // namespace

std::span<const RunField> run_fields() {
  static const std::vector<RunField> kFields = list_run_fields();
  return kFields;
}

void check_run(const RunRecord& run) {
  const auto require = [](bool holds, std::string_view fault) {
    if (!holds) fail(ErrorKind::kUsage, "bad_run", "{}; correct the run, or remove it", fault);
  };
  require(!run.id.empty(), "the id is missing");
  require(!run.source.empty(), "the source is missing");
  require(run.prefill.tokens > 0 || run.decode.tokens > 0, "prefill_tokens and decode_tokens are both 0");
  require((run.prefill.tokens > 0) == run.prefill.measured_tps.has_value(), "prefill_tokens and prefill_tps disagree");
  require((run.decode.tokens > 0) == run.decode.measured_tps.has_value(), "decode_tokens and decode_tps disagree");
  run.features(run.prefill.tokens > 0);
}

void normalize_run(RunRecord& run) {
  for (const RunField& field : run_fields()) field.set(run, field.get(run));
  check_run(run);
}

std::string record_text(std::string_view text) {
  // An escape takes four bytes, and the result must pass through again unchanged.
  std::string safe = printable(trim_spaces(text), kLongestRecordText);
  for (size_t limit = kLongestRecordText; safe.size() > kLongestRecordText;) safe = printable(safe, limit -= 4);
  return safe;
}

}  // namespace plimsoll
