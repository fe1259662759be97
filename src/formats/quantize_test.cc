#include "formats/quantize.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "formats/dequantize.h"

namespace plimsoll {
namespace {

/// A type, with the values that share a scale and the steps that plain rounding spreads from the least to the most.
struct Encoding {
  TensorType type;
  int group;
  int steps;
  bool has_offset;
};

class Quantize : public testing::TestWithParam<Encoding> {
 protected:
  static std::vector<float> bell_values(float deviation, size_t count = 8192) {
    std::mt19937 random(7);
    std::normal_distribution<float> bell(0, deviation);
    std::vector<float> values(count);
    for (float& value : values) value = bell(random);
    return values;
  }

  static std::vector<float> round_trip(const std::vector<float>& values, const std::vector<float>& importance = {}) {
    std::vector<std::byte> blocks(stored_bytes(GetParam().type, values.size()));
    EXPECT_TRUE(quantize(GetParam().type, values, importance, blocks.data()));
    std::vector<float> back(values.size());
    dequantize(GetParam().type, blocks.data(), back);
    return back;
  }

  static double squared_error(const std::vector<float>& a, const std::vector<float>& b, size_t stride = 1) {
    double sum = 0;
    for (size_t i = 0; i < a.size(); i += stride) sum += std::pow(static_cast<double>(a[i]) - b[i], 2);
    return sum;
  }

  /// Rounding to a step leaves a twelfth of its square. This takes exact scales that just cover each group.
  static double plain_rounding_error(const std::vector<float>& values) {
    const auto& [type, group, steps, has_offset] = GetParam();
    double sum = 0;
    for (auto first = values.begin(); first != values.end(); first += group) {
      const auto [low, high] = std::minmax_element(first, first + group);
      const double span = has_offset ? *high - std::min(*low, 0.0F) : 2 * std::max(*high, -*low);
      sum += group * std::pow(span / steps, 2) / 12;
    }
    return sum;
  }
};

TEST_P(Quantize, BeatsPlainRoundingAtAnyUsualSize) {
  for (const float deviation : {0.002F, 0.02F, 1.0F, 10000.0F}) {
    const std::vector<float> values = bell_values(deviation);
    EXPECT_LT(squared_error(values, round_trip(values)), 0.95 * plain_rounding_error(values)) << deviation;
  }
}

TEST_P(Quantize, HoldsValuesOfOneSign) {
  for (const float sign : {1.0F, -1.0F}) {
    std::vector<float> values = bell_values(0.02F);
    for (float& value : values) value = sign * std::abs(value);
    EXPECT_LT(squared_error(values, round_trip(values)), 1.1 * plain_rounding_error(values)) << sign;
  }
}

TEST_P(Quantize, KeepsConstantsAndExtremes) {
  for (const float value : {0.0F, 1e-42F, -1e-20F, 1e-7F, 0.37F, -0.37F, 65504.0F, -65504.0F}) {
    for (const float back : round_trip(std::vector<float>(256, value))) {
      ASSERT_NEAR(back, value, 0.005 * std::abs(value) + (value == 0 ? 0 : 2e-7));
    }
  }
}

TEST_P(Quantize, SparesImportantValues) {
  const std::vector<float> values = bell_values(0.02F);
  std::vector<float> importance(values.size(), 1);
  for (size_t i = 0; i < values.size(); i += 32) importance[i] = 1000;
  EXPECT_LT(squared_error(values, round_trip(values, importance), 32),
            0.6 * squared_error(values, round_trip(values), 32));
}

TEST_P(Quantize, GivesEachBlockTheSameBytesAloneAsAmongOthers) {
  const size_t block = type_info(GetParam().type).block_values;
  const std::vector<float> values = bell_values(0.02F, 11 * block);
  const std::vector<float> together = round_trip(values);
  for (size_t first = 0; first < values.size(); first += block) {
    const std::vector<float> alone = round_trip({&values[first], &values[first] + block});
    EXPECT_TRUE(std::equal(alone.begin(), alone.end(), &together[first])) << first;
  }
}

TEST_P(Quantize, RefusesWhatNoScaleCanHold) {
  for (const float wild : {NAN, INFINITY, -INFINITY, 66000.0F}) {
    std::vector<float> values = bell_values(1, 512);
    values[300] = wild;
    std::vector<std::byte> blocks(stored_bytes(GetParam().type, values.size()));
    EXPECT_FALSE(quantize(GetParam().type, values, {}, blocks.data())) << wild;
  }
}

INSTANTIATE_TEST_SUITE_P(
    Types, Quantize,
    testing::Values(Encoding{TensorType::Q8_0, 32, 254, false}, Encoding{TensorType::Q6_K, 16, 64, false},
                    Encoding{TensorType::Q5_K, 32, 31, true}, Encoding{TensorType::Q5_1, 32, 31, true},
                    Encoding{TensorType::Q5_0, 32, 32, false}, Encoding{TensorType::Q4_K, 32, 15, true},
                    Encoding{TensorType::Q4_0, 32, 16, false}),
    [](const auto& each) { return std::string(type_info(each.param.type).name); });

}  // namespace
}  // namespace plimsoll
