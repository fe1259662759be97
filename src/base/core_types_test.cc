#include "base/json.h"
#include "base/test_support.h"
#include "base/units.h"
#include "plimsoll/json.h"

namespace plimsoll {
namespace {

using Bytes = Observed<uint64_t>;

template <class T>
void expect_round_trip(const T& value) {
  EXPECT_TRUE(parse_json(Json(value).dump(), "test").get<T>() == value);
  const nlohmann::json unordered = value;
  EXPECT_TRUE(unordered.get<T>() == value);
  EXPECT_EQ(unordered.dump(), nlohmann::json(Json(value)).dump());
}

template <class T>
std::string refusal(std::string_view text) {
  const Error error = error_from([&] { parse_json(text, "test").get<T>(); });
  EXPECT_EQ(error.kind(), ErrorKind::kUsage);
  return error.what();
}

TEST(Observed, HasTheDocumentedJson) {
  EXPECT_EQ(Json(Bytes::exact(7, "header")).dump(),
            R"({"status":"available","value":7,"kind":"exact","source":"header"})");
  EXPECT_EQ(Json(Bytes::unsupported("dense")).dump(), R"({"status":"unsupported","reason":"dense"})");
  EXPECT_EQ(Json(Bytes::unavailable("offline")).dump(), R"({"status":"unavailable","reason":"offline"})");
  EXPECT_EQ(nlohmann::json(ObservationKind::kConservative), "conservative");
  EXPECT_EQ(nlohmann::json(ObservationKind::kObservational), "observational");
  EXPECT_EQ(nlohmann::json(ObservationKind::kEstimated), "estimated");
}

TEST(Observed, RoundTripsAndComparesProvenance) {
  expect_round_trip(Bytes::exact(UINT64_MAX, "header"));
  expect_round_trip(Bytes::unsupported("dense"));
  expect_round_trip(Bytes());
  expect_round_trip(Observed<double>::available(0.1, ObservationKind::kEstimated, "model"));
  EXPECT_FALSE(Bytes::exact(1, "a") == Bytes::exact(1, "b"));
  EXPECT_FALSE(Bytes::exact(1, "a") == Bytes::available(1, ObservationKind::kEstimated, "a"));
  EXPECT_FALSE(Bytes::unsupported("a") == Bytes::unavailable("a"));
  EXPECT_THROW(Bytes().value(), std::logic_error);
}

TEST(Observed, RefusesJsonThatItWouldMisread) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"status":"maybe","reason":""})", "\"maybe\" is unknown"},
      {R"({"status":0,"reason":""})", "0 is unknown"},
      {R"({"status":"available","value":1,"kind":"guess","source":""})", "\"guess\" is unknown"},
      {R"({"status":"available","kind":"exact","source":""})", "\"value\" is missing"},
      {R"({"status":"available","value":-1,"kind":"exact","source":""})", "\"value\" is not a whole number"},
      {R"({"status":"available","value":1.5,"kind":"exact","source":""})", "\"value\" is not a whole number"},
      {R"({"status":"unavailable","reason":3})", "\"reason\" has the wrong type"},
      {"[]", "\"status\" is missing"}};
  for (const auto& [text, fault] : cases) EXPECT_NE(refusal<Bytes>(text).find(fault), std::string::npos) << text;
}

using Profile = ModelResourceProfile;
constexpr std::pair<const char*, Bytes Profile::*> kObservedFields[] = {
    {"stored_tensor_bytes", &Profile::stored_tensor_bytes},
    {"largest_stored_tensor_bytes", &Profile::largest_stored_tensor_bytes},
    {"materialized_parameter_bytes", &Profile::materialized_parameter_bytes},
    {"pinned_parameter_bytes", &Profile::pinned_parameter_bytes},
    {"largest_execution_group_bytes", &Profile::largest_execution_group_bytes},
    {"largest_adjacent_execution_groups_bytes", &Profile::largest_adjacent_execution_groups_bytes},
    {"expert_parameter_bytes", &Profile::expert_parameter_bytes},
    {"lookup_table_bytes", &Profile::lookup_table_bytes},
    {"embedded_draft_layers", &Profile::embedded_draft_layers}};

TEST(ModelResourceProfile, UnmeasuredKnowsOnlyItsPathAndFormat) {
  const Profile profile = Profile::unmeasured("m", ArtifactFormat::kSafeTensors);
  const Json json = profile;
  EXPECT_EQ(json.at("schema_version"), 1);
  EXPECT_EQ(json.at("path"), "m");
  EXPECT_EQ(json.at("artifact_format"), "safe_tensors");
  for (const char* key : {"model_family", "architecture", "tensor_count", "checkpoint_shards"}) {
    EXPECT_TRUE(json.at(key).is_null()) << key;
  }
  for (const auto& field : kObservedFields) EXPECT_EQ(json.at(field.first).at("status"), "unavailable");
  expect_round_trip(profile);
  refusal<ArtifactFormat>(R"("onnx")");
}

TEST(ModelResourceProfile, EachFieldRoundTripsUnderItsName) {
  Profile profile{
      .path = "m.gguf", .model_family = "llama", .architecture = "Llama", .tensor_count = 272, .checkpoint_shards = 2};
  for (const auto& [key, member] : kObservedFields) {
    const Profile before = profile;
    profile.*member = Bytes::exact(5, key);
    EXPECT_FALSE(profile == before);
    EXPECT_EQ(Json(profile).at(key).at("source"), key);
  }
  EXPECT_EQ(Json(profile).at("artifact_format"), "gguf");
  expect_round_trip(profile);
}

TEST(GenerateProfile, SumsItsPhases) {
  const PhaseProfile prefill{12, {1, 2, 3}, {2}, {4}, {8}, {16}, {32}};
  const PhaseProfile decode{34, {100}, {200}, {400}, {800}, {1600}, {3200, 5, 6}};
  const GenerateProfile profile = GenerateProfile::from_phases(prefill, decode);
  EXPECT_TRUE(profile == (GenerateProfile{63, 6300, 101, 202, 404, 808, 1616, 3232, prefill, decode}));
  EXPECT_TRUE(Json(profile).dump().starts_with(
      R"({"prefill_ms":63.0,"decode_ms":6300.0,"gemm_attn_ms":101.0,"gemm_ffn_ms":202.0,"gemm_lm_head_ms":404.0,)"
      R"("attention_ms":808.0,"io_wait_ms":1616.0,"other_ms":3232.0,)"
      R"("prefill":{"tokens":12,"gemm_attn":{"ms":1.0,"bytes":2,"operations":3},)"));
  expect_round_trip(profile);
  EXPECT_TRUE(GenerateProfile::from_phases({}, {}) == GenerateProfile());
}

TEST(Units, ParsesSizes) {
  const std::pair<const char*, uint64_t> cases[] = {{"0", 0},
                                                    {"123", 123},
                                                    {"123 B", 123},
                                                    {"2k", 2048},
                                                    {"512M", 536870912},
                                                    {"1G", 1073741824},
                                                    {"1gi", 1073741824},
                                                    {" 1 GiB ", 1073741824},
                                                    {"1GB", 1000000000},
                                                    {"4.1gb", 4100000000},
                                                    {"1.5G", 1610612736},
                                                    {".5m", 524288},
                                                    {"0.1K", 102},
                                                    {"2T", 2199023255552},
                                                    {"80%", 8000},
                                                    {"12.5 %", 1250},
                                                    {"18446744073709551615", UINT64_MAX}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(parse_size(text, 10000), bytes) << text;
  EXPECT_EQ(parse_size("100%", UINT64_MAX), UINT64_MAX);
}

TEST(Units, RefusesBadSizes) {
  for (const char* text : {"", "G", ".", "-1G", "nan", "inf", "1e9", "0x10", "1.5", "1.2.3G", "1 G B", "1GiBs", "5X",
                           "18446744073709551616", "17179869184G", "1,5G"}) {
    const Error error = error_from([&] { parse_size(text, 1000); });
    EXPECT_EQ(error.kind(), ErrorKind::kUsage) << text;
    EXPECT_EQ(error.code(), "bad_size") << text;
  }
  EXPECT_STREQ(error_from([] { parse_size("1,5G", 0); }).what(),
               "the size \"1,5G\" has a comma, which is ambiguous; write 1.5G or 15G");
}

TEST(Units, ParsesCounts) {
  EXPECT_EQ(parse_count("32k"), 32768U);
  EXPECT_EQ(parse_count("1.5 K"), 1536U);
  EXPECT_EQ(parse_count("1M"), 1048576U);
  EXPECT_EQ(parse_count("4096"), 4096U);
  for (const char* text : {"", "-1", "1.5", "0.1k", "8B", "1kb", "50%", "32,768", "99999999999999999999"}) {
    EXPECT_EQ(error_from([&] { parse_count(text); }).code(), "bad_count") << text;
  }
}

TEST(Units, FormatsAcrossBoundaries) {
  const std::pair<uint64_t, const char*> sizes[] = {{0, "0 B"},
                                                    {1023, "1023 B"},
                                                    {1024, "1.00 KiB"},
                                                    {10239, "10.0 KiB"},
                                                    {102399, "100 KiB"},
                                                    {1048575, "1.00 MiB"},
                                                    {412 << 20, "412 MiB"},
                                                    {1320702444, "1.23 GiB"},
                                                    {UINT64_MAX, "16.0 EiB"}};
  for (const auto& [bytes, text] : sizes) EXPECT_EQ(format_bytes(bytes), text);
  const std::pair<uint64_t, const char*> counts[] = {{999, "999"},           {1000, "1.00 K"},
                                                     {999999, "1.00 M"},     {134515008, "134.5 M"},
                                                     {1235814400, "1.24 B"}, {1026000000000, "1.03 T"}};
  for (const auto& [count, text] : counts) EXPECT_EQ(format_count(count), text);
}

}  // namespace
}  // namespace plimsoll
