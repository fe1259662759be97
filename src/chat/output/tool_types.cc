#include "chat/output/tool_types.h"

#include <algorithm>

#include "chat/limits.h"
#include "plimsoll/error.h"

namespace plimsoll::chat {
namespace {

constexpr uint64_t kHeapBlockBytes = 32;

uint64_t hash_of(std::string_view tool, std::string_view parameter) {
  const std::hash<std::string_view> hash;
  return hash(tool) * 0x9e3779b97f4a7c15 + hash(parameter);
}

}  // namespace

ToolTypes::ToolTypes(std::span<const Tool> tools) {
  tools_.reserve(tools.size());
  uint64_t work = 0;
  for (const Tool& tool : tools) {
    tools_.push_back({tool.name});
    if (tool.parameters == nullptr) continue;
    try {
      grammar::SchemaReader reader(*tool.parameters, false, work);
      add_parameters(reader, reader.root(), tools_.back(), 0);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): such a tool's values are taken for what they look like.
    }
  }
  std::ranges::sort(entries_, {}, &Entry::hash);
  entries_.shrink_to_fit();
}

void ToolTypes::add_parameters(grammar::SchemaReader& reader, const grammar::AllOf& arguments, Named& tool, int depth) {
  if (!arguments.choices.empty() && depth < 2) {
    for (const grammar::AllOf& each : reader.alternatives(arguments)) add_parameters(reader, each, tool, depth + 1);
    return;
  }
  const grammar::ValueShape shape = reader.shape(arguments);
  for (const grammar::Property& property : shape.properties) {
    if (entries_.size() == kMostTypedParameters) break;
    const bool is_required = property.required && depth == 0;  // One alternative may do without it.
    entries_.push_back({hash_of(tool.name, property.name), reader.possible_types(property.value), is_required});
    ++tool.counts.declared;
    tool.counts.required += is_required ? 1 : 0;
  }
  tool.other_types |= reader.possible_types(shape.other_values);
}

const ToolTypes::Named* ToolTypes::find(std::string_view tool) const {
  const auto found = std::ranges::find(tools_, tool, &Named::name);
  return found != tools_.end() ? &*found : nullptr;
}

bool ToolTypes::may_start_name(std::string_view text) const {
  return std::ranges::any_of(
      tools_, [&](const Named& tool) { return text.starts_with(tool.name) || tool.name.starts_with(text); });
}

ToolTypes::Counts ToolTypes::counts_of(std::string_view tool) const {
  const Named* named = find(tool);
  return named != nullptr ? named->counts : Counts();
}

ToolTypes::Parameter ToolTypes::parameter(std::string_view tool, std::string_view name) const {
  Parameter found{.types = 0};
  const uint64_t hash = hash_of(tool, name);
  auto entry = std::ranges::lower_bound(entries_, hash, {}, &Entry::hash);
  for (; entry != entries_.end() && entry->hash == hash; ++entry) {
    found.types |= entry->types;
    found.is_declared = true;
    found.is_required |= entry->is_required;
  }
  if (const Named* named = find(tool); named != nullptr && !found.is_declared) found.types = named->other_types;
  if (found.types == 0) found.types = grammar::kAllTypes;
  return found;
}

uint64_t ToolTypes::held_bytes() const {
  uint64_t bytes = tools_.capacity() * sizeof(Named) + entries_.capacity() * sizeof(Entry);
  for (const Named& tool : tools_) bytes += tool.name.size() + kHeapBlockBytes;
  return bytes;
}

uint64_t ToolTypes::most_held_bytes() {
  return kMostTools * (sizeof(Named) + kLongestName + kHeapBlockBytes) + kMostTypedParameters * sizeof(Entry);
}

}  // namespace plimsoll::chat
