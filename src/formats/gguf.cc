#include <algorithm>
#include <bit>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "formats/byte_reader.h"
#include "formats/checkpoint.h"
#include "formats/sniff.h"
#include "formats/split_name.h"
#include "formats/tensor_checks.h"

namespace plimsoll {
namespace {

constexpr uint64_t kLargestGgufHeader = 256 * kMiB;
constexpr uint64_t kMostTensorsInFile = 262144;
constexpr int64_t kDefaultAlignment = 32;

/// The header of one file, which may be a part of a split model.
struct GgufFile {
  ByteSourcePtr source;
  GgufMetadata metadata;
  std::vector<TensorInfo> tensors;
};

void read_magic(ByteReader& reader) {
  const ByteSource& source = *reader.source();
  if (source.size() >= kGgufMagic.size() && reader.take(kGgufMagic.size()) == kGgufMagic) return;
  reject_failed_download(source, ExpectedContent::kWeights);
  fail(ErrorKind::kBadModel, "not_a_model",
       "{} is not a GGUF file; name a GGUF file, or a folder with config.json and safetensors", source.name());
}

void read_version(ByteReader& reader) {
  const std::string& name = reader.source()->name();
  const auto version = reader.read<uint32_t>();
  if (version == 2 || version == 3) return;
  if (const uint32_t swapped = __builtin_bswap32(version); swapped >= 1 && swapped <= 3) {
    fail(ErrorKind::kBadModel, "unsupported_version",
         "{} is a big-endian GGUF file; download the little-endian one, or convert it with gguf-convert-endian", name);
  }
  fail(ErrorKind::kBadModel, "unsupported_version", "{} is GGUF version {}, and only versions 2 and 3 are read; {}",
       name, version,
       version == 1 ? "download a newer conversion of the model" : "update Plimsoll, or download it again");
}

uint64_t read_alignment(const GgufFile& file) {
  const int64_t alignment = file.metadata.integer("general.alignment").value_or(kDefaultAlignment);
  if (!std::in_range<uint32_t>(alignment) || !std::has_single_bit(static_cast<uint32_t>(alignment))) {
    fail_damaged(*file.source, "bad_header", "general.alignment is {}, not a 32-bit power of two", alignment);
  }
  return static_cast<uint64_t>(alignment);
}

TensorType read_tensor_type(ByteReader& reader, const std::string& tensor_name) {
  const auto number = reader.read<uint32_t>();
  if (const std::optional<TensorType> type = gguf_tensor_type(number)) return *type;
  fail(ErrorKind::kBadModel, "unknown_tensor_type",
       "tensor {} in {} has the unknown type {}; download another quantization, such as Q4_K_M or Q8_0",
       printable(tensor_name), reader.source()->name(), number);
}

TensorInfo read_tensor(ByteReader& reader, uint64_t alignment) {
  const ByteSource& source = *reader.source();
  TensorInfo tensor;
  const auto refuse = [&](const std::string& fault) {
    fail_damaged(source, "bad_tensor", "tensor {} {}", printable(tensor.name), fault);
  };

  const auto name_length = reader.read<uint64_t>();
  if (name_length > kLongestTensorName) {
    fail_damaged(source, "bad_tensor", "a tensor's name is {} bytes long", name_length);
  }
  tensor.name = reader.take(name_length);

  const auto dimensions = reader.read<uint32_t>();
  if (dimensions > kMostDimensions) refuse(fmt::format("has {} dimensions", dimensions));
  tensor.shape.resize(dimensions);
  std::generate(tensor.shape.rbegin(), tensor.shape.rend(), [&] { return reader.read<uint64_t>(); });

  tensor.type = read_tensor_type(reader, tensor.name);
  const TensorTypeInfo& type = type_info(tensor.type);
  const uint64_t row = tensor.shape.empty() ? 1 : tensor.shape.back();
  if (row % type.block_values != 0) {
    refuse(fmt::format("has rows of {} values, and {} stores blocks of {}", row, type.name, type.block_values));
  }
  tensor.bytes = checked_tensor_bytes(tensor, source);

  tensor.offset = reader.read<uint64_t>();
  if (tensor.offset % alignment != 0) refuse(fmt::format("is not aligned to {} bytes", alignment));
  return tensor;
}

GgufFile read_file(const ByteSourcePtr& source) {
  ByteReader reader(source, 0, kLargestGgufHeader);
  read_magic(reader);
  read_version(reader);
  const auto tensor_count = reader.read<uint64_t>();
  const auto key_count = reader.read<uint64_t>();
  if (tensor_count > kMostTensorsInFile) {
    fail_damaged(*source, "header_too_large", "it claims {} tensors, above the limit of {}", tensor_count,
                 kMostTensorsInFile);
  }

  GgufFile file{source, GgufMetadata::read(reader, key_count), {}};
  const uint64_t alignment = read_alignment(file);
  for (uint64_t i = 0; i < tensor_count; ++i) file.tensors.push_back(read_tensor(reader, alignment));
  place_tensors(file.tensors, round_up(reader.position(), alignment), *source);
  return file;
}

/// The first file's metadata is the model's.
void add_file(Checkpoint& checkpoint, GgufFile file) {
  if (checkpoint.shards.empty()) checkpoint.metadata = std::move(file.metadata);
  checkpoint.add_shard(std::move(file.source), std::move(file.tensors));
}

void check_is_part(const GgufFile& file, uint32_t number, uint32_t count) {
  if (file.metadata.integer("split.no") == number - 1 && file.metadata.integer("split.count") == count) return;
  fail(ErrorKind::kBadModel, "wrong_shard",
       "{} is not part {} of {} by its own header; give the parts their original names, or download them again",
       file.source->name(), number, count);
}

GgufFile read_part(const Checkpoint& checkpoint, const SplitName& name, uint32_t number, const OpenModelFile& open) {
  const ByteSourcePtr source = open(name.part(number));
  if (!source) {
    fail(ErrorKind::kBadModel, "missing_shard", "{} lacks part {} of {}, {}; download it into the same folder",
         checkpoint.path, number, name.count, name.part(number));
  }
  GgufFile file = read_file(source);
  check_is_part(file, number, name.count);
  return file;
}

void add_parts(Checkpoint& checkpoint, const GgufFile& given, const std::string& file_name, const OpenModelFile& open) {
  const std::optional<SplitName> name = SplitName::parse(file_name);
  if (!name) {
    fail(ErrorKind::kBadModel, "missing_shard",
         "{} is one part of a split model, and its name does not lead to the others; name the parts like "
         "model-00001-of-00002.gguf",
         given.source->name());
  }
  check_is_part(given, name->number, name->count);
  for (uint32_t number = 1; number <= name->count; ++number) {
    add_file(checkpoint, number == name->number ? given : read_part(checkpoint, *name, number, open));
  }

  const size_t found = checkpoint.tensors.all().size();
  const std::optional<int64_t> promised = checkpoint.metadata.integer("split.tensors.count");
  if (promised && std::cmp_not_equal(*promised, found)) {
    fail(ErrorKind::kBadModel, "wrong_shard",
         "the parts of {} hold {} tensors where the first promises {}; download them all again from one source",
         checkpoint.path, found, *promised);
  }
}

}  // namespace

Checkpoint open_gguf(const std::string& path, const std::string& file_name, const OpenModelFile& open) {
  const ByteSourcePtr source = open(file_name);
  if (!source) fail(ErrorKind::kUsage, "model_not_found", "{} has no file {}; check the name", path, file_name);

  Checkpoint checkpoint{.path = path, .open_sibling = [](const std::string& /*name*/) { return ByteSourcePtr(); }};

  GgufFile file = read_file(source);
  // Merging the parts leaves the split keys behind, with a count of 0.
  if (file.metadata.integer("split.count").value_or(1) > 1) {
    add_parts(checkpoint, file, file_name, open);
  } else {
    add_file(checkpoint, std::move(file));
  }
  return checkpoint;
}

}  // namespace plimsoll
