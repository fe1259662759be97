#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "chat/chat_template.h"
#include "hub/model_location.h"
#include "model/model_spec.h"
#include "text/generation_defaults.h"
#include "text/tokenizer.h"

namespace plimsoll {

struct ModelOptions {
  std::optional<std::string> chat_template;  ///< Jinja source to use instead of the model's own.
  OnDownload on_download;
};

/// Everything about a model but its weights, which have not been read or even downloaded yet.
class Model {
 public:
  /// `name` is a path, `owner/name[:QUANT]` or a URL. A faulty tokenizer or template fails only when it is used, so
  /// that such a model can still be planned, measured or given raw text.
  explicit Model(const std::string& name, const ModelOptions& options = {});

  const std::string& name() const { return name_; }
  const std::shared_ptr<const ModelSpec>& spec() const { return spec_; }
  const GenerationDefaults& defaults() const { return defaults_; }

  /// Null if the model has none that works.
  const Tokenizer* find_tokenizer() const { return tokenizer_ ? &*tokenizer_ : nullptr; }
  /// Throws kBadModel, with the reason, if there is none.
  const Tokenizer& tokenizer() const;
  /// Null if the model has none. Throws if it has a faulty one.
  const ChatTemplate* chat_template() const;

  /// Bounds on what this process holds for the model besides its layout: from now on, and while it was opened.
  uint64_t held_bytes() const;
  uint64_t opening_peak_bytes() const;

  /// Downloads the weights if need be. Its tensors are those that spec() refers to.
  const Checkpoint& fetch_weights();

 private:
  std::string name_;
  ModelLocation location_;
  Checkpoint checkpoint_;
  std::shared_ptr<const ModelSpec> spec_;
  std::optional<Tokenizer> tokenizer_;
  std::exception_ptr tokenizer_fault_;
  std::optional<ChatTemplate> chat_template_;
  std::exception_ptr template_fault_;
  GenerationDefaults defaults_;
};

}  // namespace plimsoll
