#include "base/json.h"

#include <cmath>
#include <ctime>
#include <iterator>
#include <nlohmann/json.hpp>

#include "base/test_support.h"

namespace plimsoll {
namespace {

using namespace std::string_literals;

std::string reparsed(std::string_view text) { return dump_json(parse_json(text, "x.json"), -1); }

std::string refusal(std::string_view text) {
  const Error error = error_from([&] { parse_json(text, "x.json"); });
  EXPECT_EQ(error.kind(), ErrorKind::kBadModel);
  EXPECT_EQ(error.code(), "bad_json");
  EXPECT_TRUE(std::string_view(error.what()).starts_with("x.json "));
  return error.what();
}

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST(ParseJson, KeepsOrderAndTypes) {
  const std::string text = R"({"z":[1,-2,2.5,true,null,"s",[],{}],"a":{"y":18446744073709551615,"b":{"":0}}})";
  EXPECT_EQ(reparsed(text), text);
  EXPECT_EQ(reparsed(" 7 "), "7");
}

TEST(ParseJson, RepeatedKeyKeepsFirstPlaceAndLastValueAsInPython) {
  EXPECT_EQ(reparsed(R"({"a":1,"b":2,"a":{"c":[3]},"d":4})"), R"({"a":{"c":[3]},"b":2,"d":4})");
}

TEST(ParseJson, ReadsBareNanAndInfinityOutsideStringsOnly) {
  const Json json = parse_json(R"(["NaN \" null \\", null, NaN, Infinity, -Infinity, null, -1])", "x.json");
  EXPECT_EQ(json[0], "NaN \" null \\");
  EXPECT_TRUE(json[1].is_null());
  EXPECT_TRUE(std::isnan(json[2].get<double>()));
  EXPECT_EQ(json[3].get<double>(), HUGE_VAL);
  EXPECT_EQ(json[4].get<double>(), -HUGE_VAL);
  EXPECT_TRUE(json[5].is_null());
  EXPECT_EQ(json[6], -1);
}

TEST(ParseJson, ReadsPublishedConfigsWithInfinity) {
  const std::filesystem::path folder = shared_data() / "models/configs";
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << "NOT TESTED: " << folder << " is absent";
  for (const char* name :
       {"nvidia--Nemotron-H-56B-Base-8K.json", "nvidia--NVIDIA-Nemotron-3-Super-120B-A12B-FP8.json"}) {
    std::ifstream file(folder / name);
    const Json config = parse_json(std::string(std::istreambuf_iterator<char>(file), {}), name);
    EXPECT_EQ(config.at("time_step_limit"), Json::array({0.0, HUGE_VAL})) << name;
  }
}

TEST(ParseJson, ReadsWhatWindowsSaves) {
  EXPECT_EQ(reparsed("\xef\xbb\xbf{\r\n\"a\": 1\r\n}\r\n"), R"({"a":1})");
  for (const bool big_endian : {false, true}) {
    EXPECT_EQ(reparsed(utf16(u"\ufeff[\"é語😀\",\r\n1]", big_endian)), R"(["é語😀",1])");
    refusal(utf16(u"\ufeff[\"\xd83d\"]", big_endian));
    refusal(utf16(u"\ufeff[]\xd83d", big_endian));
    refusal(utf16(u"\ufeff[]", big_endian) + " ");
  }
}

TEST(ParseJson, RefusesBadSyntax) {
  for (const char* text : {"", "{", "[1,]", "{} x", "\"a\\", "[nan]", "[-NaN]", "[1e999]", "\"\xff\"", "{NaN:1}"}) {
    refusal(text);
  }
  refusal("{}\0garbage"s);
  EXPECT_NE(refusal("{\n\n\"a\" 1}").find("line 3"), std::string::npos);
}

TEST(ParseJson, BoundsNestingAndSize) {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(reparsed(nested(64)), nested(64));
  EXPECT_NE(refusal(nested(65)).find("64 levels"), std::string::npos);
  std::string zeros = "[";
  for (int i = 0; i < 1'000'000; ++i) zeros += "0,";
  EXPECT_NE(refusal(zeros + "0]").find("1000000 values"), std::string::npos);
}

TEST(ParseJson, LargeObjectIsNotQuadratic) {
  constexpr size_t kKeys = 200'000;  // A search at each insertion would compare 2e10 pairs of keys.
  std::string text = "{";
  for (size_t i = 0; i < kKeys; ++i) text += "\"" + std::to_string(i) + "\":{},";
  text.back() = '}';
  const std::clock_t start = std::clock();
  EXPECT_EQ(parse_json(text, "x.json").size(), kKeys);
  EXPECT_LT(std::clock() - start, 10 * CLOCKS_PER_SEC);
}

}  // namespace
}  // namespace plimsoll
