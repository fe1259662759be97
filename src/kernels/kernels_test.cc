// The other kernels of every instruction set that this CPU has, against plain double-precision arithmetic.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "base/half.h"
#include "base/test_support.h"
#include "kernels/kernel_set.h"
#include "kernels/test_fixture.h"

namespace plimsoll {
namespace {

TEST_P(Kernels, QuantizeRoundsToTheNearestStep) {
  std::vector<float> values = random_floats(128, 4, 5);
  std::fill_n(values.begin() + 32, 32, 0.0F);
  values[100] = std::nanf("");
  ActivationBlock blocks[4];
  kernels_->quantize(values.data(), 4, blocks);
  for (int b = 0; b < 3; ++b) {
    const ActivationBlock& block = blocks[b];
    float largest = 0;
    for (int i = 0; i < 32; ++i) {
      largest = std::max(largest, std::abs(values[b * 32 + i]));
      EXPECT_NEAR(block.scale * block.values[i], values[b * 32 + i], block.scale * 0.5001);
    }
    EXPECT_FLOAT_EQ(block.scale, largest / 127);
    EXPECT_EQ(block.negated_sums[0], -std::accumulate(block.values, block.values + 32, 0));
    EXPECT_EQ(block.negated_sums[2], -std::accumulate(block.values + 16, block.values + 32, 0));
  }
  EXPECT_TRUE(std::isnan(blocks[3].scale));
}

TEST_P(Kernels, NormsRotationAndActivations) {
  constexpr int kCount = 70;
  const std::vector<float> x = random_floats(kCount, 5, 3);
  const std::vector<float> weight = random_floats(kCount, 6);
  const double mean = std::accumulate(x.begin(), x.end(), 0.0) / kCount;
  const double square = std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / kCount;
  std::vector<float> rms(kCount);
  std::vector<float> layer(kCount);
  std::vector<float> turned = x;
  kernels_->rms_norm(x.data(), weight.data(), kCount, 0.01F, rms.data());
  kernels_->layer_norm(x.data(), weight.data(), kCount, 0.01F, layer.data());
  kernels_->rotate(turned.data(), weight.data(), weight.data() + 35, 35);
  for (int i = 0; i < kCount; ++i) {
    EXPECT_NEAR(rms[i], x[i] / std::sqrt(square + 0.01) * weight[i], 1e-5);
    EXPECT_NEAR(layer[i], (x[i] - mean) / std::sqrt(square - mean * mean + 0.01) * weight[i], 1e-5);
    EXPECT_NEAR(turned[i], x[i] * weight[i % 35] + (i < 35 ? -x[i + 35] : x[i - 35]) * weight[35 + i % 35], 1e-5);
  }

  std::vector<float> wide = random_floats(64, 7, 4);
  wide[0] = -200;
  wide[1] = 200;
  std::vector<float> silu = wide;
  std::vector<float> gelu = wide;
  kernels_->activate(Activation::kSilu, silu.data(), weight.data(), 64);
  kernels_->activate(Activation::kGeluTanh, gelu.data(), nullptr, 64);
  for (int i = 0; i < 64; ++i) {
    const double v = wide[i];
    EXPECT_NEAR(silu[i], v / (1 + std::exp(-v)) * weight[i], 1e-6 * (1 + std::abs(v)));
    EXPECT_NEAR(gelu[i], v / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))), 2e-6);
  }
}

TEST_P(Kernels, AttentionMatchesSoftmaxAndIgnoresTheBatch) {
  constexpr int kKeyWidth = 40, kValueWidth = 24, kHeads = 3, kTokens = 21, kFirst = 500, kEnd = kFirst + kTokens;
  std::vector<int32_t> pages((kEnd + kPageTokens - 1) / kPageTokens);
  std::iota(pages.begin(), pages.end(), 0);
  std::swap(pages[2], pages[15]);
  const std::vector<float> queries = random_floats(size_t{kTokens} * kHeads * kKeyWidth, 8);

  for (const bool is_half : {false, true}) {
    std::vector<float> keys = random_floats(size_t{kEnd} * kKeyWidth, 9);
    std::vector<float> values = random_floats(size_t{kEnd} * kValueWidth, 10);
    const size_t page_bytes = kPageTokens * (is_half ? sizeof(uint16_t) : sizeof(float));
    std::vector<std::byte> key_pool(pages.size() * page_bytes * kKeyWidth);
    std::vector<std::byte> value_pool(pages.size() * page_bytes * kValueWidth + kCacheOverreadBytes);
    const CacheHead cache{key_pool.data(), value_pool.data(), pages.data(), static_cast<int>(pages.size()),
                          kKeyWidth,       kValueWidth};
    const CacheKernels& kernels = is_half ? kernels_->cache_f16 : kernels_->cache_f32;
    for (int p = 0; p < kEnd; ++p) kernels.store(cache, p, &keys[p * kKeyWidth], &values[p * kValueWidth]);
    if (is_half) {
      for (float& key : keys) key = half_to_float(float_to_half(key));
      for (float& value : values) value = half_to_float(float_to_half(value));
    }

    for (const int window : {0, 5, 260}) {
      std::vector<float> scratch(attention_scratch_bytes(kKeyWidth, kValueWidth) / sizeof(float));
      const auto attend = [&](int first, int count) {
        std::vector<float> out(static_cast<size_t>(count) * kHeads * kValueWidth);
        kernels.attend({cache, &queries[first * kHeads * kKeyWidth], size_t{kHeads} * kKeyWidth, count, kHeads,
                        kFirst + first, window, 0.4F, out.data(), size_t{kHeads} * kValueWidth, scratch.data()});
        return out;
      };
      const std::vector<float> all = attend(0, kTokens);
      for (int row = 0; row < kTokens * kHeads; ++row) {
        const int end = kFirst + row / kHeads + 1;
        std::vector<double> expected(kValueWidth);
        double total = 0;
        for (int p = window == 0 ? 0 : end - window; p < end; ++p) {
          const float* query = &queries[row * kKeyWidth];
          const double weight =
              std::exp(0.4F * std::inner_product(query, query + kKeyWidth, &keys[p * kKeyWidth], 0.0));
          total += weight;
          for (int i = 0; i < kValueWidth; ++i) expected[i] += weight * values[p * kValueWidth + i];
        }
        for (int i = 0; i < kValueWidth; ++i) ASSERT_NEAR(all[row * kValueWidth + i], expected[i] / total, 1e-5);
      }
      for (int token = 0; token < kTokens; ++token) {
        const std::vector<float> one = attend(token, 1);
        ASSERT_TRUE(std::equal(one.begin(), one.end(), &all[token * kHeads * kValueWidth])) << "token " << token;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Kernels, testing::Values("scalar", "avx2", "avx512"),
                         [](const auto& test) { return test.param; });

TEST(SelectKernels, FollowsTheEnvironmentAndRefusesWhatCannotRun) {
  ::setenv("PLIMSOLL_ISA", "scalar", 1);
  EXPECT_STREQ(select_kernels().name, "scalar");
  ::setenv("PLIMSOLL_ISA", "mmx", 1);
  EXPECT_EQ(error_from(select_kernels).code(), "unavailable_isa");
  ::unsetenv("PLIMSOLL_ISA");
  EXPECT_EQ(&select_kernels(), available_kernels().back());
}

}  // namespace
}  // namespace plimsoll
