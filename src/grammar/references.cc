#include "grammar/references.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/strings.h"

namespace plimsoll::grammar {
namespace {

constexpr size_t kMostResources = 256;
constexpr size_t kLongestUri = 512;
constexpr size_t kLongestPathStep = 128;

/// RFC 3986, section 5.2, without "..".
std::string joined_uri(std::string_view base, std::string_view relative) {
  if (relative.empty()) return std::string(base);
  if (relative.find(':') < relative.find('/')) return std::string(relative);
  consume_prefix(relative, "./");
  const size_t authority = base.find("//");
  const size_t kept = !relative.starts_with('/')            ? base.rfind('/') + 1
                      : authority != std::string_view::npos ? base.find('/', authority + 2)
                                                            : 0;
  return std::string(base.substr(0, kept)).append(relative);
}

/// Takes the first key from a pointer in a URI's fragment.
std::string take_pointer_key(std::string_view& pointer) {
  std::string key;
  for (pointer.remove_prefix(1); !pointer.empty() && pointer[0] != '/';) {
    unsigned char byte = pointer[0];
    size_t length = 1;
    if (pointer.starts_with("~0") || pointer.starts_with("~1")) {
      byte = pointer[1] == '0' ? '~' : '/';
      length = 2;
    } else if (byte == '%' && pointer.size() > 2) {
      length = std::from_chars(pointer.data() + 1, pointer.data() + 3, byte, 16).ptr - pointer.data();
    }
    key += static_cast<char>(byte);
    pointer.remove_prefix(length);
  }
  return key;
}

bool prepend_path(const Json& from, const Json& part, std::string& path) {
  if (&from == &part) return true;
  if (!from.is_structured()) return false;
  for (auto child = from.begin(); child != from.end(); ++child) {
    if (!prepend_path(*child, part, path)) continue;
    path.insert(0, pointer_step(from.is_object() ? child.key() : std::to_string(std::distance(from.begin(), child))));
    return true;
  }
  return false;
}

}  // namespace

bool holds_data(std::string_view keyword) {
  return keyword == "const" || keyword == "enum" || keyword == "default" || keyword == "examples";
}

bool holds_named_schemas(std::string_view keyword) {
  return keyword == "properties" || keyword == "patternProperties" || keyword == "$defs" || keyword == "definitions" ||
         keyword == "dependentSchemas" || keyword == "dependencies" || keyword == "dependentRequired";
}

std::string pointer_step(std::string_view key) {
  return "/" + replace_all(replace_all(key.substr(0, kLongestPathStep), "~", "~0"), "/", "~1");
}

void References::index(const Json& schema, size_t resource) {
  ++work_;
  if (schema.is_array()) {
    for (const Json& item : schema) index(item, resource);
  }
  if (!schema.is_object()) return;
  if (const auto id = schema.find("$id"); id != schema.end() && id->is_string()) {
    const std::string_view text = id->get_ref<const std::string&>();
    const size_t hash = std::min(text.find('#'), text.size());
    if (hash > 0 && resources_.size() < kMostResources) {
      resources_.push_back(
          {&schema, joined_uri(resources_[resource].uri, text.substr(0, hash)).substr(0, kLongestUri)});
      resource = resources_.size() - 1;
    }
    if (hash + 1 < text.size()) anchors_.push_back({resource, text.substr(hash + 1), &schema});  // Draft 7's anchors.
  }
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    if (keyword == "$ref") {
      if (resource != 0) inner_references_[&value] = resource;
    } else if ((keyword == "$anchor" || keyword == "$dynamicAnchor") && value.is_string()) {
      anchors_.push_back({resource, value.get_ref<const std::string&>(), &schema});
    } else if (holds_named_schemas(keyword)) {
      for (const Json& named : value) index(named, resource);
    } else if (!holds_data(keyword)) {
      index(value, resource);
    }
  }
}

const Json* References::follow(const Json& root, std::string_view pointer) {
  const Json* target = &root;
  while (!pointer.empty()) {
    const std::string key = take_pointer_key(pointer);
    work_ += target->size() * (1 + key.size() / 64);
    size_t position = SIZE_MAX;
    std::from_chars(key.data(), key.data() + key.size(), position);
    if (target->is_array() ? position >= target->size() : !target->contains(key)) return nullptr;
    target = target->is_array() ? &(*target)[position] : &(*target)[key];
  }
  return target;
}

const Json* References::resolve(const Json& reference) {
  if (resources_.empty()) {
    resources_.push_back({&document_, ""});
    index(document_, 0);
  }
  const std::string_view text = reference.get_ref<const std::string&>();
  work_ += text.size() + resources_.size() + anchors_.size();
  const size_t hash = std::min(text.find('#'), text.size());
  const std::string_view fragment = text.substr(std::min(hash + 1, text.size()));
  const auto inner = inner_references_.find(&reference);
  size_t resource = inner != inner_references_.end() ? inner->second : 0;
  if (hash > 0) {
    const std::string uri = joined_uri(resources_[resource].uri, text.substr(0, hash));
    resource = std::ranges::find(resources_, uri, &Resource::uri) - resources_.begin();
    if (resource == resources_.size()) return nullptr;
  }
  if (fragment.empty() || fragment[0] == '/') {
    const Json* target = follow(*resources_[resource].root, fragment);
    // Generators leave an `$id` on parts whose pointers still start from the whole document.
    return target == nullptr && hash == 0 ? follow(document_, fragment) : target;
  }
  const auto anchor = std::ranges::find_if(
      anchors_, [&](const Anchor& each) { return each.resource == resource && each.name == fragment; });
  return anchor != anchors_.end() ? anchor->schema : nullptr;
}

std::string References::path_of(const Json& part) const {
  std::string path;
  prepend_path(document_, part, path);
  return "#" + path;
}

}  // namespace plimsoll::grammar
