#pragma once

// Parses a MODEL argument that names a repository, a URL or a model of Ollama's.

#include <string>
#include <variant>

namespace plimsoll {

struct HubReference {
  std::string repository;  ///< owner/name
  std::string revision = "main";
  std::string quant;  ///< A name component, or the path, of a GGUF file. May be empty.

  std::string name() const { return quant.empty() ? repository : repository + ":" + quant; }
  bool operator==(const HubReference&) const = default;
};

struct UrlReference {
  std::string url;  ///< With its secrets.

  bool operator==(const UrlReference&) const = default;
};

struct OllamaReference {
  std::string host = "registry.ollama.ai";
  std::string owner = "library";
  std::string model;
  std::string tag = "latest";

  bool operator==(const OllamaReference&) const = default;
};

using ModelReference = std::variant<HubReference, UrlReference, OllamaReference>;

/// Reads a MODEL argument that is not an existing path. Throws kUsage for one that looks like a path.
ModelReference parse_model_reference(const std::string& name);

/// Whether it is owner/name by the hub's rules.
bool is_repository_name(const std::string& name);
/// The MODEL for a GGUF file and the text that selects it, or with neither, for the repository's safetensors.
std::string hub_model_name(const std::string& repository, const std::string& revision, const std::string& selector,
                           const std::string& file);

}  // namespace plimsoll
