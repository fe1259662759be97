#include "api/planning/subject.h"

#include "api/fingerprint.h"
#include "api/planning/model_disk.h"
#include "api/planning/plan_report.h"
#include "api/weights/weight_names.h"
#include "base/arithmetic.h"
#include "hub/url_secrets.h"
#include "model/describe_model.h"

namespace plimsoll {
namespace {

bool is_unsupported(const Error& error) { return error.code().starts_with("unsupported_"); }

/// Any file of a repository tells the model's shape, so one is taken where none is the obvious one.
Checkpoint open_some_header(Subject& subject, const OnDownload& on_download, ReadingCost& cost) {
  const ReadingMeter meter(cost);
  try {
    return subject.location->open_headers(Weights::kOptional);
  } catch (const Error& error) {
    if (subject.has_fixed_file || error.code() != "ambiguous_quant") throw;
    const std::vector<Quantization> files = subject.location->quantizations();
    if (files.empty()) throw;
    subject.identity.name = files[files.size() / 2].model;
    return subject.location.emplace(subject.identity.name, on_download).open_headers(Weights::kOptional);
  }
}

void measure(Subject& subject, const Checkpoint& checkpoint) {
  for (const TensorInfo& tensor : checkpoint.tensors.all()) {
    subject.tensor_bytes = checked_add(subject.tensor_bytes, tensor.bytes);
  }
  try {
    subject.model_sizes = sizes_of(checkpoint);
  } catch (const Error& error) {
    if (subject.spec && is_unsupported(error)) return;
    throw;
  }
}

/// A run meets these faults only when it is given text, so the plan holds, but its command would fail.
void note_text_parts(const Model& model, std::vector<Finding>& findings) {
  if (model.lacks_tokenizer_file()) {
    findings.push_back({Finding::Level::kInfo, "tokenizer_bounded",
                        "the tokenizer was not downloaded, so its memory is a bound; a run may need less"});
    return;
  }
  const char* only = "--tokens";
  try {
    model.tokenizer();
    only = "--raw, --tokens or another --chat-template";
    model.chat_template();
  } catch (const Error& error) {
    findings.push_back({Finding::Level::kWarning, "text_unusable",
                        fmt::format("`run` will work only with {}: {}", only, error.what())});
  }
}

}  // namespace

Subject open_subject(const std::string& name, const OnDownload& on_download, bool is_alone) {
  Subject subject{.identity = {.name = name}};
  subject.location.emplace(name, on_download);
  subject.has_fixed_file = !leaves_file_open(name);
  if (with_url_secrets(name) != name && !hub_reference_of(name)) {
    subject.findings.push_back(
        {Finding::Level::kWarning, "url_secrets",
         "the URL's user, password and query are left out here; put them back to run a command"});
  }
  ReadingCost header_cost;
  Checkpoint checkpoint = open_some_header(subject, on_download, header_cost);
  subject.is_config_only = checkpoint.config_only();
  subject.weights_path = weights_path(checkpoint);

  std::optional<ModelSpec> spec;
  try {
    if (!subject.is_config_only) spec = describe_model(checkpoint);
  } catch (const Error& error) {
    if (!is_unsupported(error)) throw;
    subject.refusal = error;
  }
  if (!spec) {
    measure(subject, checkpoint);
    subject.identity = identity_of(*subject.model_sizes, subject.identity.name);
    if (!subject.is_config_only) subject.identity.fingerprint = fingerprint_of(checkpoint);
    return subject;
  }

  const Model model(subject.identity.name, *subject.location, std::move(checkpoint), header_cost, std::move(*spec),
                    {.only_to_plan = true});
  subject.identity = identity_of(model);
  subject.spec = model.spec();
  subject.stated_context = model.defaults().context;
  subject.overhead = is_alone ? following_this_process(model.overhead()) : model.overhead();
  note_text_parts(model, subject.findings);
  measure(subject, model.checkpoint());
  return subject;
}

}  // namespace plimsoll
