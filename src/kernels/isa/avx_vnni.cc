// AVX2 with VNNI's dot product: Alder Lake and later Intel CPUs without AVX-512. Only matrix products gain from it.
#if defined(__x86_64__)

#include "kernels/generic/machine_limits.h"
#include "kernels/generic/panel_kernels.h"
#include "kernels/isa/avx2_vectors.h"
#include "kernels/isa/instruction_sets.h"

namespace plimsoll {
namespace {

struct AvxVnni : x86::Avx2Vectors<AvxVnni> {
  // VNNI wants unsigned weights: flipping the top bit adds 128.
  static constexpr int kSignedOffsetBits = 7;
  PLIMSOLL_INLINE static U from_signed(U bytes) { return bytes ^ 0x80808080U; }

  template <int kBits, int kSteps>
  struct Dot {
    U sum;
    // Without the prefix, the assembler would pick AVX-512's encoding.
    PLIMSOLL_INLINE void add(U weights, U inputs, int /*step*/) {
      U result = sum;
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(result) : "x"(weights), "x"(inputs));
      sum = result;
    }
  };
};

}  // namespace

constinit const KernelSet kAvxVnniProducts = {.name = "avx_vnni",
                                              .panel_kernel = generic::panel_kernel<AvxVnni>,
                                              .spin_multiplies = generic::spin_multiplies<AvxVnni>};

}  // namespace plimsoll

#endif
