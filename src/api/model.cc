#include "api/model.h"

#include <algorithm>
#include <filesystem>

#include "base/arithmetic.h"
#include "model/describe_model.h"

namespace plimsoll {
namespace {

/// The binary, its libraries, the main stack and small allocations, measured on Debian 12 with a margin.
constexpr uint64_t kProcessBytes = 15 * kMiB;
/// What a TLS connection leaves resident.
constexpr uint64_t kNetworkBytes = 6 * kMiB;
/// A catalogue entry with its name and index, held twice after a download, and the Weight bound to it.
constexpr uint64_t kBytesPerTensor = 768;

/// Runs `load`, and keeps a fault of the model's own for later.
template <class Load>
std::exception_ptr defer_fault(const Load& load) {
  try {
    load();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadModel) throw;
    return std::current_exception();
  }
  return nullptr;
}

}  // namespace

Model::Model(const std::string& name, const ModelOptions& options)
    : name_(name),
      location_(name, options.on_download),
      checkpoint_(location_.open_headers()),
      spec_(std::make_shared<const ModelSpec>(describe_model(checkpoint_))) {
  tokenizer_fault_ = defer_fault([&] { tokenizer_ = Tokenizer::load(checkpoint_); });
  if (options.chat_template) {
    chat_template_ = ChatTemplate::load(checkpoint_, *options.chat_template);
  } else {
    template_fault_ = defer_fault([&] { chat_template_ = ChatTemplate::load(checkpoint_); });
  }
  defaults_ = read_generation_defaults(checkpoint_, find_tokenizer());
}

const Tokenizer& Model::tokenizer() const {
  if (tokenizer_fault_) std::rethrow_exception(tokenizer_fault_);
  if (!tokenizer_) {
    fail(ErrorKind::kBadModel, "no_tokenizer", "{} has no tokenizer; add its tokenizer.json, or give ids with --tokens",
         name_);
  }
  return *tokenizer_;
}

const ChatTemplate* Model::chat_template() const {
  if (template_fault_) std::rethrow_exception(template_fault_);
  return chat_template_ ? &*chat_template_ : nullptr;
}

uint64_t Model::held_bytes() const {
  std::error_code ignored;
  return kProcessBytes + (std::filesystem::exists(name_, ignored) ? 0 : kNetworkBytes) +
         kBytesPerTensor * std::max(checkpoint_.tensors.all().size(), spec_->weights.size()) +
         (tokenizer_ ? tokenizer_->resident_bytes() : 0) + (chat_template_ ? chat_template_->resident_bytes() : 0);
}

uint64_t Model::opening_peak_bytes() const {
  return held_bytes() + (tokenizer_ ? tokenizer_->load_peak_bytes() - tokenizer_->resident_bytes() : 0);
}

const Checkpoint& Model::fetch_weights() {
  Checkpoint whole = location_.open_whole();
  const auto same = [](const TensorInfo& a, const TensorInfo& b) {
    return a.name == b.name && a.type == b.type && a.shape == b.shape;
  };
  if (!std::ranges::equal(whole.tensors.all(), checkpoint_.tensors.all(), same)) {
    fail(ErrorKind::kFailed, "model_changed", "{} changed after it was planned; run the command again", name_);
  }
  return checkpoint_ = std::move(whole);
}

}  // namespace plimsoll
