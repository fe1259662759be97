#pragma once

// Lists the values that the non-linear block types choose from. Files compiled for wider instruction sets include this,
// so it defines no function.

#include <cstdint>

namespace plimsoll {

/// What each value of a nibble stands for.
struct Levels {
  int8_t values[16];
};

constexpr Levels kIq4Levels = {{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}};
/// E2M1 floats, doubled to make them whole.
constexpr Levels kFp4Levels = {{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}};

// In these, a codebook gives a nibble's low three bits and the block gives its top bit: a sign, except in IQ1.
/// In eighths: -1, 0 and 1, each moved an eighth up or down.
constexpr Levels kIq1Levels = {{-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7}};
constexpr Levels kIq2Levels = {{8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43}};
constexpr Levels kIq3XxsLevels = {{4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62}};
constexpr Levels kIq3SLevels = {{1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15}};

/// Each entry has a nibble for each of eight neighbouring weights, or of four in the IQ3 types.
template <int kEntries>
struct Codebook {
  alignas(64) uint32_t entries[kEntries];
};
/// The bit at which each weight's nibble starts. One mask then gives four neighbours, a byte each.
constexpr int kCodebookNibbles[8] = {0, 8, 16, 24, 4, 12, 20, 28};

extern const Codebook<2048> kIq1Codebook;
extern const Codebook<256> kIq2XxsCodebook;
extern const Codebook<512> kIq2XsCodebook;
extern const Codebook<1024> kIq2SCodebook;
extern const Codebook<256> kIq3XxsCodebook;
extern const Codebook<512> kIq3SCodebook;

}  // namespace plimsoll
