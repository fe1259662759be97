#pragma once

// The CPU back end runs each step on the engine's threads, in one mapping of the host's memory.

#include "backends/cpu/kernels/kernel_set.h"
#include "engine/backend.h"

namespace plimsoll {

/// They are the same for every instruction set.
const BackendTraits& cpu_traits();

/// `config`, with the whole model on the CPU.
inline RunConfig on_cpu(RunConfig config) {
  config.devices = {&cpu_traits()};
  return config;
}

/// For an Engine whose devices are all CPUs.
BackendFactory cpu_backend(const KernelSet& kernels = select_kernels());

}  // namespace plimsoll
