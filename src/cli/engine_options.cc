#include "cli/engine_options.h"

#include <algorithm>
#include <cmath>

namespace plimsoll {
namespace {

constexpr int kMostNodes = 128;

struct GivenFlag {
  const char* name;
  bool is_given;
};

/// Null if none was given.
const char* first_given(std::initializer_list<GivenFlag> flags) {
  const auto* found = std::ranges::find(flags, true, &GivenFlag::is_given);
  return found == flags.end() ? nullptr : found->name;
}

void add_machine_flags(Command& command, EngineOptions& to) {
  command.group("Other machines and engines")
      .choice("--engine", "plimsoll|llama.cpp|vllm",
              "The engine to plan for (default: ours, or llama.cpp if a GPU is named)",
              [&to](const std::string& name) { to.engine = name; })
      .text("--engine-binary", "PATH", to.binary, "That engine's program or its folder (default: on the PATH)")
      .flag("--emit", to.emit, "Print only the command, quoted for a shell")
      .option(
          "--device", "NAME[:COUNT]",
          "A GPU from `device --list`, or cpu for none; may be repeated (default: this machine's)",
          [&to](const std::string& name) { to.devices.push_back(name); }, Command::Repeats::kAllCount)
      .text("--vram", "SIZE", to.vram, "Each GPU's budget: 20G, 90% (default: what is free)")
      .option("--host-bandwidth", "GBS", "The peak bandwidth of the host's RAM, in GB/s (default: measured here)",
              [&to](const std::string& value) {
                const auto rate = parse_number<double>(value);
                if (std::isnan(rate) || rate < 0.01 || rate > 1e5)
                  fail(ErrorKind::kUsage, "bad_value", "{} is no bandwidth in GB/s; two channels of DDR5 have about 80",
                       value);
                to.host_bandwidth_gbs = rate;
              });
}

void add_llama_cpp_flags(Command& command, EngineOptions& to) {
  command.group("For llama.cpp")
      .option("--gpu-layers", "N|all",
              "Layers that leave the host; the output counts as one (default: the most that fit)",
              [&to](const std::string& value) {
                to.gpu_layers =
                    value == "all" ? kAllLayers : static_cast<int>(std::min<uint64_t>(parse_count(value), kAllLayers));
              })
      .flag("--cpu-moe", to.all_experts_on_cpu, "Keep every routed expert on the host")
      .count("--n-cpu-moe", to.cpu_expert_layers, 0, kAllLayers,
             "Keep the routed experts of the first N layers on the host")
      .option(
          "--rpc", "HOST:PORT=SIZE", "An RPC server and its memory, or its GPU's name; may be repeated",
          [&to](const std::string& value) { to.rpc_hosts.push_back(value); }, Command::Repeats::kAllCount)
      .choice("--backend", "cuda|rocm|vulkan|metal|sycl",
              "How it drives the GPUs (default: as installed, else the vendor's usual)",
              [&to](const std::string& name) { to.backend = backend_named(name); })
      .choice("--flash-attn", "on|off", "Flash attention (default on)",
              [&to](const std::string& word) { to.flash_attention = word == "on"; })
      .text("--prompt-cache", "SIZE", to.prompt_cache, "RAM for its server's cache of past prompts (default 0)")
      .count("--checkpoints", to.checkpoints, 0, 1024,
             "Saved windows and states for each of its server's slots (default 2)");
}

}  // namespace

void add_engine_flags(Command& command, EngineOptions& to) {
  add_machine_flags(command, to);
  add_llama_cpp_flags(command, to);
  command.group("For vLLM")
      .count("--nodes", to.nodes, 1, kMostNodes, "Machines that each have the GPUs of --device (default 1)")
      .count("--tensor-parallel", to.tensor_parallel, 1, 1024,
             "GPUs that share each layer (default: a node's, if the model divides)")
      .text("--head-address", "HOST", to.head_address, "The first node's address, as the others reach it");
}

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
