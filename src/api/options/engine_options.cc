#include "api/options/engine_options.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"

namespace plimsoll {
namespace {

struct GivenFlag {
  const char* name;
  bool is_given;
};

/// Null if none was given.
const char* first_given(std::initializer_list<GivenFlag> flags) {
  const auto* found = std::ranges::find(flags, true, &GivenFlag::is_given);
  return found == flags.end() ? nullptr : found->name;
}

}  // namespace

std::optional<ExternalEngine> chosen_engine(const EngineOptions& options) {
  const char* for_vllm = first_given({{"--nodes", options.nodes.has_value()},
                                      {"--tensor-parallel", options.tensor_parallel.has_value()},
                                      {"--head-address", options.head_address.has_value()}});
  const bool is_vllm_default = options.engine == "vllm" && options.gpu_layers == kAllLayers;
  const char* for_llama_cpp = first_given({{"--gpu-layers", options.gpu_layers && !is_vllm_default},
                                           {"--cpu-moe", options.all_experts_on_cpu},
                                           {"--n-cpu-moe", options.cpu_expert_layers.has_value()},
                                           {"--rpc", !options.rpc_hosts.empty()},
                                           {"--backend", options.backend.has_value()},
                                           {"--flash-attn", options.flash_attention.has_value()},
                                           {"--prompt-cache", options.prompt_cache.has_value()},
                                           {"--checkpoints", options.checkpoints.has_value()}});
  const bool names_device = std::ranges::any_of(options.devices, [](const std::string& name) { return name != "cpu"; });
  const char* for_either = first_given({{"--device", names_device},
                                        {"--vram", options.vram.has_value()},
                                        {"--engine-binary", options.binary.has_value()}});

  const bool implies_llama_cpp = for_llama_cpp != nullptr || for_either != nullptr;
  const std::string engine = options.engine.value_or(for_vllm != nullptr ? "vllm"
                                                     : implies_llama_cpp ? "llama.cpp"
                                                                         : "plimsoll");
  const auto refuse = [&](const char* flag, const char* owner) {
    if (flag != nullptr)
      fail(ErrorKind::kUsage, "usage", "{} is not for {}; drop it, or use --engine {}", flag, engine, owner);
  };
  if (engine != "vllm") refuse(for_vllm, "vllm");
  if (engine != "llama.cpp") refuse(for_llama_cpp, "llama.cpp");
  if (engine != "plimsoll") return engine == "vllm" ? ExternalEngine::kVllm : ExternalEngine::kLlamaCpp;
  refuse(for_either, "llama.cpp");
  return std::nullopt;
}

}  // namespace plimsoll
