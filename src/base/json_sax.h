#pragma once

// Adapts nlohmann's SAX interface for the readers that walk JSON without the library's tree.

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>

#include "base/json.h"

namespace plimsoll {

/// `Reader` has scalar(Json), string, key, open(is_array), close(is_array) and parse_error. Each returns whether to go
/// on.
template <class Reader>
class JsonSax {
 public:
  bool null() { return reader().scalar(nullptr); }
  bool boolean(bool value) { return reader().scalar(value); }
  bool number_integer(int64_t value) { return reader().scalar(value); }
  bool number_unsigned(uint64_t value) { return reader().scalar(value); }
  bool number_float(double value, const std::string& /*text*/) { return reader().scalar(value); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return reader().open(false); }
  bool start_array(size_t /*size*/) { return reader().open(true); }
  bool end_object() { return reader().close(false); }
  bool end_array() { return reader().close(true); }

 private:
  Reader& reader() { return static_cast<Reader&>(*this); }
};

/// The most that the library's lexer holds for the longest token of `text`.
uint64_t json_lexer_bytes(std::string_view text);

/// Printable, and without the library's "[json.exception...]" before it.
std::string json_error_text(const Json::exception& error, size_t limit);

}  // namespace plimsoll
