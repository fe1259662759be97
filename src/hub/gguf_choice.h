#pragma once

// Chooses among a repository's GGUF files by their names.

#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

bool is_gguf(const std::string& name);
/// Every part of the split file that `name` is a part of, in order; `name` alone if it is not split.
std::vector<std::string> gguf_parts(const std::string& name);

/// The bits of the type in a file's name or label: 4 for "UD-Q4_K_XL". 0 if it names none.
int named_bits(const std::string& name);

/// Whether the name is that of a small model made to draft tokens for another.
bool is_drafter(const std::string& name);

/// The first part of each GGUF model among `files`: no projectors, importance matrices or drafters.
std::vector<std::string> gguf_models(const std::vector<std::string>& files);

/// The first parts of the models that `quant` means: one if it is clear. An empty `quant` means the preferred one.
std::vector<std::string> match_gguf(const std::vector<std::string>& files, std::string_view quant);

/// A short text that selects `model`: its quantization if that is enough, else its path.
std::string gguf_selector(const std::vector<std::string>& files, const std::string& model);

/// The one match, or a kUsage error that lists the choices.
std::string choose_gguf(const std::vector<std::string>& files, std::string_view quant, std::string_view repository);

}  // namespace plimsoll
