#include "formats/gguf_writer.h"

#include "base/arithmetic.h"
#include "formats/gguf_metadata.h"
#include "formats/sniff.h"

namespace plimsoll {
namespace {

template <class Number>
void append_number(std::string& header, Number value) {
  header.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void append_string(std::string& header, std::string_view text) {
  append_number<uint64_t>(header, text.size());
  header += text;
}

}  // namespace

std::string gguf_header(const std::map<std::string, std::string>& texts, std::span<TensorInfo> tensors,
                        uint32_t alignment) {
  std::string header(kGgufMagic);
  append_number<uint32_t>(header, 3);
  append_number<uint64_t>(header, tensors.size());
  append_number<uint64_t>(header, texts.size() + 1);
  for (const auto& [key, text] : texts) {
    append_string(header, key);
    append_number(header, GgufValueType::kString);
    append_string(header, text);
  }
  append_string(header, "general.alignment");
  append_number(header, GgufValueType::kUint32);
  append_number(header, alignment);

  uint64_t end = 0;
  for (TensorInfo& tensor : tensors) {
    tensor.bytes = stored_bytes(tensor.type, tensor.elements());
    tensor.offset = end;
    end = round_up(checked_add(end, tensor.bytes), alignment);
    append_string(header, tensor.name);
    append_number(header, static_cast<uint32_t>(tensor.shape.size()));
    for (auto size = tensor.shape.rbegin(); size != tensor.shape.rend(); ++size) append_number(header, *size);
    append_number(header, tensor.type);
    append_number(header, tensor.offset);
  }
  header.resize(round_up(header.size(), alignment));
  for (TensorInfo& tensor : tensors) tensor.offset += header.size();
  return header;
}

}  // namespace plimsoll
