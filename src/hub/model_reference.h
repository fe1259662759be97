#pragma once

#include <string>
#include <variant>

namespace plimsoll {

struct HubReference {
  std::string repository;  ///< owner/name
  std::string revision = "main";
  std::string quant;  ///< A name component, or the path, of a GGUF file. May be empty.

  bool operator==(const HubReference&) const = default;
};

struct UrlReference {
  std::string url;

  bool operator==(const UrlReference&) const = default;
};

using ModelReference = std::variant<HubReference, UrlReference>;

/// Reads a MODEL argument that is not an existing path. Throws kUsage for one that looks like a path.
ModelReference parse_model_reference(const std::string& model);

}  // namespace plimsoll
