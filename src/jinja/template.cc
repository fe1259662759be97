#include "jinja/template.h"

#include <limits>

#include "base/utf8.h"
#include "jinja/evaluator.h"
#include "jinja/syntax.h"

namespace plimsoll::jinja {
namespace {

/// Like Jinja2, makes every line end a line feed and drops the last one.
void normalize_newlines(std::string& source) {
  size_t kept = 0;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source[i] == '\r' && source[i + 1] == '\n') continue;
    source[kept++] = source[i] == '\r' ? '\n' : source[i];
  }
  source.resize(kept);
  if (source.ends_with('\n')) source.pop_back();
}

}  // namespace

Template::Template(std::string source) {
  if (source.size() > kMaxSourceBytes) {
    fail(ErrorKind::kBadModel, "template_too_large", "the chat template has {} bytes, over the limit of {}; {}",
         source.size(), kMaxSourceBytes, kRemedy);
  }
  if (const size_t offset = find_invalid_utf8(source); offset != std::string::npos) {
    fail(ErrorKind::kBadModel, "bad_template", "the chat template is not UTF-8 at byte {}; {}", offset, kRemedy);
  }
  normalize_newlines(source);

  const Budget budget(kMaxParsedBytes, std::numeric_limits<uint64_t>::max());
  set_line(1);
  auto syntax = std::allocate_shared<Syntax>(BudgetAllocator<Syntax>());
  parse(source, *syntax);
  syntax_ = std::move(syntax);
  resident_bytes_ = budget.live_bytes();
}

PromptText Template::render(const std::function<void(Dict&)>& define, const RenderLimits& limits) const {
  const Budget budget(limits.max_bytes, limits.max_steps);
  TracedText output;
  {
    const CycleBreaker cycle_breaker;
    const Value variables = Value::dict();
    define(variables.as<Dict>());
    set_line(1);
    run(*syntax_, variables.as<Dict>(), output);
  }
  require_room(output.text.size() + output.trusted.size() * sizeof(TextSpan), 1);
  return {{output.text.data(), output.text.size()}, {output.trusted.begin(), output.trusted.end()}};
}

}  // namespace plimsoll::jinja
