// AVX2 with VNNI's dot product: Alder Lake and later Intel CPUs without AVX-512. Only matrix products gain from it.
#if defined(__x86_64__)

#include "backends/cpu/kernels/generic/panel_kernels.h"
#include "backends/cpu/kernels/generic/peak_loops.h"
#include "backends/cpu/kernels/isa/avx2_vectors.h"
#include "backends/cpu/kernels/isa/instruction_sets.h"
#include "backends/cpu/kernels/isa/vnni.h"

namespace plimsoll {
namespace {

struct AvxVnni : x86::Avx2Vectors<AvxVnni>, x86::Vnni<AvxVnni> {
  // Without the prefix, the assembler would pick AVX-512's encoding.
  PLIMSOLL_INLINE static U add_products(U sum, U weights, U inputs) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(inputs));
    return sum;
  }
};

}  // namespace

constinit const KernelSet kAvxVnniProducts = {.name = "avx_vnni",
                                              .panel_kernel = generic::panel_kernel<AvxVnni>,
                                              .spin_multiplies = generic::spin_multiplies<AvxVnni>};

}  // namespace plimsoll

#endif
