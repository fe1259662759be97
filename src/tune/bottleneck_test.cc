#include "tune/bottleneck.h"

#include <gtest/gtest.h>

namespace plimsoll {
namespace {

/// A machine that reads 10 GB/s, whose kernels do 100 Gop/s, and whose instructions could do 400.
class Diagnosing : public testing::Test {
 protected:
  Diagnosing() {
    for (const Probe::Kind kind : {Probe::Kind::kMatmulTiled, Probe::Kind::kPeak}) {
      limits_.rates[Probe{kind, TensorType::Q8_0}.key()] = kind == Probe::Kind::kPeak ? 400e9 : 100e9;
    }
    record_.wall_ms = 1000;
  }

  void multiply(double ms, int tokens, uint64_t bytes) {
    profile_.gemm_ffn = {ms, bytes, 2 * bytes * tokens};
    record_.work[static_cast<int>(Bucket::kGemmFfn)] = {
        {Work::Kind::kMatmul, TensorType::Q8_0, tokens, bytes, profile_.gemm_ffn.operations}};
  }
  PhaseAnalysis analysis() const { return analyse_phase(Phase::kDecode, profile_, record_, {}, limits_); }
  bool says(const char* words) const { return diagnose(analysis()).text.find(words) != std::string::npos; }

  MachineLimits limits_{.read_rate = 10e9};
  PhaseProfile profile_{.tokens = 1};
  PhaseRecording record_;
};

TEST_F(Diagnosing, OneTokenIsBoundByReading) {
  multiply(900, 1, 8'100'000'000);
  profile_.other.ms = 80;
  EXPECT_EQ(diagnose(analysis()).bottleneck, Bottleneck::kMemoryBandwidth);
  EXPECT_TRUE(says("takes 90% of its time, at 9.0 GB/s, which is 90% of"));
  EXPECT_TRUE(says("near the limit"));
  EXPECT_DOUBLE_EQ(analysis().total().of_read().value_or(0), 0.81);
  EXPECT_DOUBLE_EQ(analysis().unattributed_ms(), 20);
}

TEST_F(Diagnosing, ManyTokensAreBoundByArithmetic) {
  multiply(1000, 100, 200'000'000);
  EXPECT_EQ(diagnose(analysis()).bottleneck, Bottleneck::kCompute);
  EXPECT_TRUE(says("at 40 Gop/s, which is 40% of their kernels' rate in the cache and 10% of the instruction peak"));
  EXPECT_TRUE(says("far from the limit"));
}

TEST_F(Diagnosing, TheLargestPartIsNamed) {
  multiply(100, 1, 1'000'000);
  profile_.other.ms = 200;
  EXPECT_EQ(diagnose(analysis()).bottleneck, Bottleneck::kDispatch);
  profile_.attention.ms = 300;
  EXPECT_EQ(diagnose(analysis()).bottleneck, Bottleneck::kAttention);
  profile_.io_wait.ms = 400;
  EXPECT_EQ(diagnose(analysis()).bottleneck, Bottleneck::kDisk);
  EXPECT_DOUBLE_EQ(diagnose(analysis()).share_of_time, 0.4);
}

}  // namespace
}  // namespace plimsoll
