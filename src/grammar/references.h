#pragma once

// Resolves the references of a JSON schema. Nothing is ever fetched.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace plimsoll::grammar {

class References {
 public:
  /// The document must outlive this. `work` grows with the time spent.
  References(const Json& document, uint64_t& work) : document_(document), work_(work) {}

  /// `reference` is the text of a `$ref` in the document. Null if it leads to nothing there.
  const Json* resolve(const Json& reference);

  /// The place of a part of the document, such as #/properties/name.
  std::string path_of(const Json& part) const;

 private:
  struct Resource {
    const Json* root;
    std::string uri;
  };
  struct Anchor {
    size_t resource;
    std::string_view name;
    const Json* schema;
  };

  void index(const Json& schema, size_t resource);
  const Json* follow(const Json& root, std::string_view pointer);

  const Json& document_;
  uint64_t& work_;
  std::vector<Resource> resources_;  ///< The document, and then its parts that have an `$id`.
  std::vector<Anchor> anchors_;
  std::map<const Json*, size_t> inner_references_;  ///< Those within such parts.
};

/// Whether the keyword's value is data, in which nothing is a keyword.
bool holds_data(std::string_view keyword);
/// Whether it is an object whose keys are names, and whose values are schemas.
bool holds_named_schemas(std::string_view keyword);

/// A key as a step of a JSON pointer, with its "/".
std::string pointer_step(std::string_view key);

}  // namespace plimsoll::grammar
