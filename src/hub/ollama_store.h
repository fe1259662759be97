#pragma once

// Reads Ollama's local store, and never writes to it. manifests-v2/HOST/OWNER/NAME/TAG, or the same under manifests/,
// lists a model's layers or one manifest for each of Ollama's engines. Each of those is a file in blobs/.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/model_reference.h"

namespace plimsoll {

struct OllamaLayer {
  std::string kind;  ///< "model", "template", "params" and so on; "config" for the manifest's own.
  std::filesystem::path blob;
  uint64_t bytes = 0;  ///< By the manifest.
};

struct OllamaEntry {
  OllamaReference reference;
  std::filesystem::path store;
  std::filesystem::path manifest;

  /// Throws kBadModel for a damaged manifest. The layers' blobs are not looked at.
  std::vector<OllamaLayer> layers() const;
};

/// What follows "ollama:", as [[HOST/]OWNER/]NAME[:TAG]. Nothing if Ollama would not accept it.
std::optional<OllamaReference> parse_ollama_name(std::string_view name);
/// The shortest MODEL for it.
std::string ollama_model_name(const OllamaReference& reference);

/// Of OLLAMA_MODELS, or else of the user's store and then the system service's.
std::vector<OllamaEntry> ollama_entries();
/// In any letter case. Throws kUsage, naming what there is.
OllamaEntry find_ollama_entry(const OllamaReference& reference);

}  // namespace plimsoll
