#pragma once

#include "formats/checkpoint.h"

namespace plimsoll {

/// Ollama's own converter writes GGUF files whose keys and tensor names differ from llama.cpp's. This gives such a
/// header llama.cpp's, and throws kBadModel for a layout that no renaming mends. Files are told by their content, so
/// a blob named by its path is translated too. Returns whether the file is one that llama.cpp would not read rightly.
bool translate_ollama_dialect(Checkpoint& checkpoint);

}  // namespace plimsoll
