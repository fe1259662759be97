#include <cstdint>
#include <cstdlib>
#include <string>

#include "plimsoll/error.h"
#include "text/generation_defaults.h"
#include "text/text_stream.h"
#include "text/tokenizer.h"

namespace plimsoll {
namespace {

constexpr std::string_view kSeparator = "\n--text--\n";

/// The same bytes stand in for tokenizer.json and tokenizer_config.json.
Checkpoint checkpoint_of(std::string_view file) {
  const OpenModelFile open = [file](const std::string& name) { return memory_source(name, std::string(file)); };
  if (file.starts_with("GGUF")) return open_gguf("fuzz.gguf", "fuzz.gguf", open);
  return {.format = ArtifactFormat::kSafeTensors, .open_sibling = open};
}

void load_and_encode(std::string_view file, std::string_view text) {
  const Checkpoint checkpoint = checkpoint_of(file);
  const std::optional<Tokenizer> tokenizer = Tokenizer::load(checkpoint);
  if (!tokenizer) return;
  TextStream stream({"ab", "b\n"}, tokenizer->longest_piece_bytes());
  for (const Token token : tokenizer->encode_prompt(text)) {
    if (token < 0 || static_cast<size_t>(token) >= tokenizer->size()) std::abort();
    if (tokenizer->piece(token).size() > tokenizer->longest_piece_bytes()) std::abort();
    stream.push(tokenizer->piece(token));
  }
  stream.finish();
  read_generation_defaults(checkpoint, &*tokenizer);
}

}  // namespace
}  // namespace plimsoll

/// The input is a tokenizer.json or a GGUF file, then the separator and a text.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string_view file = input.substr(0, input.find(plimsoll::kSeparator));
  try {
    plimsoll::load_and_encode(file, input.substr(std::min(size, file.size() + plimsoll::kSeparator.size())));
  } catch (const plimsoll::Error&) {
    return 0;  // A refusal is a right answer.
  }
  return 0;
}
