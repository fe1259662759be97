#include "formats/checkpoint.h"

#include <set>

#include "base/fail.h"
#include "base/strings.h"
#include "formats/json_files.h"
#include "formats/sniff.h"
#include "formats/split_name.h"
#include "os/disk_file.h"
#include "os/paths.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;

/// Links are not resolved: in the hub's cache a file's siblings lie beside the link, and its target among blobs.
OpenModelFile files_in(const fs::path& folder) {
  return [folder](const std::string& name) {
    std::error_code error;
    return fs::status(folder / name, error).type() == fs::file_type::not_found ? nullptr : os::open_file(folder / name);
  };
}

/// Sorted, and without hidden files such as the "._" twins that macOS leaves.
Names list_files(const fs::path& folder) {
  std::error_code error;
  Names names = os::folder_entries(folder.empty() ? "." : folder, error);
  if (error) {
    fail(ErrorKind::kFailed, "cannot_open", "cannot list {}: {}; check its permissions", folder.string(),
         error.message());
  }
  std::erase_if(names, [&](const std::string& name) {
    return name.starts_with('.') || !fs::is_regular_file(folder / name, error);
  });
  return names;
}

Names ending_in(Names names, std::string_view suffix) {
  std::erase_if(names, [&](const std::string& name) { return !name.ends_with(suffix); });
  return names;
}

/// A file that cannot be read may well be the model.
bool is_auxiliary_file(const fs::path& folder, const std::string& name) {
  try {
    return is_auxiliary_gguf(open_gguf(name, name, files_in(folder)).metadata);
  } catch (const Error&) {
    return false;
  }
}

/// One file of each GGUF model in a folder.
Names gguf_models(const fs::path& folder, const Names& files) {
  Names models = ending_in(files, ".gguf");
  if (models.empty()) {
    models = files;
    std::erase_if(models, [&](const std::string& name) { return !has_gguf_magic(*os::open_file(folder / name)); });
  }
  std::set<std::string> seen;
  std::erase_if(models, [&](const std::string& name) { return !seen.insert(first_part_of(name)).second; });
  if (models.size() > 1)
    std::erase_if(models, [&](const std::string& name) { return is_auxiliary_file(folder, name); });
  return models;
}

/// Weights that go by neither of transformers' names.
Checkpoint open_unlisted_safetensors(const std::string& path, const fs::path& folder, const Names& weights) {
  const std::optional<SplitName> split = SplitName::parse(weights[0]);
  if (weights.size() > 1 || (split && split->count > 1)) {
    fail(ErrorKind::kBadModel, "missing_index",
         "{} has shards such as {} but no {}; download it from the model's repository into the same folder", path,
         weights[0], kSafetensorsIndex);
  }
  return open_safetensors(path, [open = files_in(folder), only = weights[0]](const std::string& name) {
    return open(name == kSafetensorsFile ? only : name);
  });
}

Checkpoint open_safetensors_folder(const std::string& path, const fs::path& folder, const Names& files) {
  const Names weights = ending_in(files, ".safetensors");
  if (weights.empty() || contains(files, kSafetensorsFile) || contains(files, kSafetensorsIndex)) {
    return open_safetensors(path, files_in(folder));
  }
  return open_unlisted_safetensors(path, folder, weights);
}

Checkpoint open_folder(const fs::path& folder) {
  const Names files = list_files(folder);
  const bool has_safetensors = contains(files, "config.json") && !ending_in(files, ".safetensors").empty();
  const Names models = has_safetensors ? Names() : gguf_models(folder, files);
  if (models.size() > 1) {
    fail(ErrorKind::kUsage, "ambiguous_model", "{} holds {} GGUF models, such as {} and {}; name one of the files",
         folder.string(), models.size(), models[0], models[1]);
  }
  if (models.size() == 1) return open_gguf(folder.string(), models[0], files_in(folder));
  return open_safetensors_folder(folder.string(), folder, files);
}

Checkpoint open_named_file(const fs::path& path) {
  const ByteSourcePtr source = os::open_file(path);
  const fs::path folder = path.parent_path();
  const std::string name = path.filename().string();
  if (!has_gguf_magic(*source)) {
    if (name.ends_with(".safetensors") || name == "config.json" || name == kSafetensorsIndex ||
        name.starts_with("pytorch_model")) {
      return open_safetensors_folder(folder.empty() ? "." : folder.string(), folder, list_files(folder));
    }
    if (name.ends_with(".json") || looks_like_config(*source)) {
      reject_failed_download(*source, ExpectedContent::kJson);
      fail(ErrorKind::kBadModel, "no_weights",
           "{} is a JSON file and holds no weights; name a GGUF file, or a folder with config.json and safetensors",
           path.string());
    }
  }
  return open_gguf(path.string(), name, files_in(folder));
}

/// Nothing for a folder without config.json.
std::optional<Checkpoint> open_config(const fs::path& path, bool is_folder) {
  const OpenModelFile open = files_in(is_folder ? path : path.parent_path());
  const ByteSourcePtr source = open(is_folder ? "config.json" : path.filename().string());
  if (!source) return {};
  return Checkpoint{.format = ArtifactFormat::kSafeTensors, .config = read_json_object(*source), .open_sibling = open};
}

Checkpoint open_existing(const fs::path& path, bool is_folder, Weights weights) {
  try {
    return is_folder ? open_folder(path) : open_named_file(path);
  } catch (const Error& error) {
    const bool lacks_weights = error.code() == "no_weights" || (error.code() == "pickle_weights" && !is_folder);
    if (weights == Weights::kRequired || !lacks_weights) throw;
    std::optional<Checkpoint> config = open_config(path, is_folder);
    if (!config || !names_model_type(*config->config)) throw;
    return *std::move(config);
  }
}

[[noreturn]] void fail_not_found(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_symlink(path, ignored)) {
    fail(ErrorKind::kUsage, "model_not_found", "{} is a link to {}, which does not exist; download the model again",
         path.string(), fs::read_symlink(path, ignored).string());
  }
  fail(ErrorKind::kUsage, "model_not_found",
       "{} does not exist; name a GGUF file, a folder with safetensors, or owner/name on the Hugging Face hub",
       path.string());
}

}  // namespace

bool is_auxiliary_gguf(const GgufMetadata& metadata) {
  return metadata.string("general.architecture") == "clip" ||
         metadata.string("general.type").value_or("model") != "model";
}

void Checkpoint::add_shard(ByteSourcePtr source, std::vector<TensorInfo> its_tensors) {
  for (TensorInfo& tensor : its_tensors) {
    tensor.shard = static_cast<uint32_t>(shards.size());
    tensors.add(std::move(tensor));
  }
  shards.push_back(std::move(source));
}

std::shared_ptr<const Json> Checkpoint::sibling_json(const std::string& name) const {
  const ByteSourcePtr source = open_sibling ? open_sibling(name) : nullptr;
  return source ? read_json_object(*source) : nullptr;
}

Checkpoint open_checkpoint(const fs::path& path, Weights weights) {
  std::error_code ignored;  // Opening the file reports any other fault, with its cause.
  const fs::file_type type = fs::status(path, ignored).type();
  if (type == fs::file_type::not_found) fail_not_found(path);
  Checkpoint checkpoint = open_existing(path, type == fs::file_type::directory, weights);
  checkpoint.path = path.string();
  return checkpoint;
}

}  // namespace plimsoll
