// Every kernel of every instruction set that this CPU has, against plain double-precision arithmetic.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "base/half.h"
#include "base/test_support.h"
#include "formats/dequantize.h"
#include "kernels/kernel_set.h"
#include "kernels/packed_matrix.h"

namespace plimsoll {
namespace {

std::vector<float> random_floats(size_t count, uint32_t seed, float deviation = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

/// Makes the float fields of stored blocks finite and modest, leaving their integers as they are.
void fill_random_scales(TensorType type, std::span<std::byte> stored, uint32_t seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  const auto put = [](std::byte* address, auto value) { std::memcpy(address, &value, sizeof(value)); };
  const auto put_scale = [&](std::byte* address) { put(address, float_to_half(uniform(random) / 64)); };
  for (size_t offset = 0; offset < stored.size(); offset += type_info(type).block_bytes) {
    std::byte* block = stored.data() + offset;
    switch (type) {
      case TensorType::F32: put(block, uniform(random)); break;
      case TensorType::F16: put(block, float_to_half(uniform(random))); break;
      case TensorType::BF16: put(block, static_cast<uint16_t>(std::bit_cast<uint32_t>(uniform(random)) >> 16)); break;
      case TensorType::Q6_K: put_scale(block + 208); break;
      case TensorType::Q4_1:
      case TensorType::Q5_1:
      case TensorType::Q4_K:
      case TensorType::Q5_K: put_scale(block + 2); [[fallthrough]];
      default: put_scale(block);
    }
  }
}

void fill_random_weights(TensorType type, std::span<std::byte> stored, uint32_t seed) {
  std::mt19937 random(seed);
  for (std::byte& byte : stored) byte = static_cast<std::byte>(random());
  fill_random_scales(type, stored, seed + 1);
}

std::vector<TensorType> runnable_types() {
  std::vector<TensorType> types;
  for (uint32_t number = 0; number < 64; ++number) {
    if (has_kernel(TensorType{number})) types.push_back(TensorType{number});
  }
  return types;
}

class Kernels : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    for (const KernelSet* set : available_kernels()) {
      if (std::string_view(set->name) == GetParam()) kernels_ = set;
    }
    if (kernels_ == nullptr) GTEST_SKIP() << "THIS CPU CANNOT RUN THE " << GetParam() << " KERNELS";
  }

  /// Checks one panel against the dequantized weights, and that a token's result does not depend on its batch.
  void check_panel(TensorType type, int columns, const std::vector<std::byte>& stored, std::vector<float> inputs) {
    SCOPED_TRACE(type_info(type).name);
    const MatrixShape shape{type, kPanelRows, columns};
    const int tokens = static_cast<int>(inputs.size()) / columns;
    std::vector<std::byte> panel(shape.panel_bytes());
    pack_panel(type, columns, stored.data(), shape.row_bytes(), panel.data());

    std::vector<ActivationBlock> blocks(inputs.size() / 32);
    std::vector<std::byte> scratch(panel_scratch_bytes(type, columns));
    PanelTask task{panel.data(), columns, reinterpret_cast<std::byte*>(inputs.data()), columns * sizeof(float)};
    task.scratch = scratch.data();
    if (takes_quantized_input(type)) {
      kernels_->quantize(inputs.data(), static_cast<int>(blocks.size()), blocks.data());
      for (size_t i = 0; i < inputs.size(); ++i) {
        inputs[i] = blocks[i / 32].scale * static_cast<float>(blocks[i / 32].values[i % 32]);
      }
      task.input = reinterpret_cast<std::byte*>(blocks.data());
      task.input_stride = columns / 32 * sizeof(ActivationBlock);
    }
    const auto multiply = [&](int count) {
      std::vector<float> out(static_cast<size_t>(count) * kPanelRows);
      task.tokens = count;
      task.out = out.data();
      task.out_stride = kPanelRows;
      kernels_->panel_kernel(type)(task);
      return out;
    };

    const std::vector<float> all = multiply(tokens);
    std::vector<float> weights(columns);
    std::vector<float> looked_up(columns);
    for (int row = 0; row < kPanelRows; ++row) {
      dequantize(type, stored.data() + row * shape.row_bytes(), weights);
      read_packed_row(shape, panel.data(), row, looked_up.data());
      ASSERT_EQ(looked_up, weights);
      for (int token = 0; token < tokens; ++token) {
        double expected = 0;
        double magnitude = 0;
        for (int k = 0; k < columns; ++k) {
          const double term = static_cast<double>(weights[k]) * inputs[token * columns + k];
          expected += term;
          magnitude += std::abs(term);
        }
        ASSERT_NEAR(all[token * kPanelRows + row], expected, 2e-6 * magnitude) << "row " << row << " token " << token;
      }
    }
    for (int count = 1; count < tokens; ++count) {
      const std::vector<float> some = multiply(count);
      ASSERT_TRUE(std::equal(some.begin(), some.end(), all.begin())) << count << " tokens";
    }
  }

  const KernelSet* kernels_ = nullptr;
};

TEST_P(Kernels, MultiplyEveryTypeAtEveryBatchSize) {
  ASSERT_GE(runnable_types().size(), 11U);
  for (const TensorType type : runnable_types()) {
    const int columns = takes_quantized_input(type) ? 3 * static_cast<int>(type_info(type).block_values) : 77;
    std::vector<std::byte> stored(stored_bytes(type, columns) * kPanelRows);
    fill_random_weights(type, stored, 1);
    check_panel(type, columns, stored, random_floats(static_cast<size_t>(15) * columns, 2));
  }
}

TEST_P(Kernels, IntegerSumsDoNotSaturateAtTheExtremes) {
  for (const TensorType type : runnable_types()) {
    if (!takes_quantized_input(type)) continue;
    for (const std::byte fill : {std::byte{0xff}, std::byte{0x80}, std::byte{0x7f}, std::byte{0}}) {
      constexpr int kColumns = 256;
      std::vector<std::byte> stored(stored_bytes(type, kColumns) * kPanelRows, fill);
      fill_random_scales(type, stored, 3);
      std::vector<float> inputs(static_cast<size_t>(7) * kColumns, 1);
      std::fill_n(inputs.begin(), kColumns, -1);
      check_panel(type, kColumns, stored, inputs);
    }
  }
}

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
