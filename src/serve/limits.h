#pragma once

#include <cstddef>
#include <cstdint>

#include "program/choices.h"

namespace plimsoll::serve {

/// The size of everything in a server that clients could make grow. The server enforces these figures and the plan
/// adds up the same ones.
struct Limits {
  /// One connection's request line, headers and buffers. Above 32 KiB libmicrohttpd maps it, and so gives it back.
  static constexpr size_t kConnectionPoolBytes = size_t{36} * 1024;
  /// Output that has been made and not yet read, of all replies together.
  static constexpr size_t kOutputBytes = size_t{1024} * 1024;

  Limits(const Choices& choices, int queue);

  int requests;          ///< Running and waiting.
  int connections;       ///< Those, and some for uploads, refusals and /health.
  size_t body_bytes;     ///< Of one request.
  size_t upload_bytes;   ///< Of all the bodies that are still arriving.
  size_t request_bytes;  ///< What the running and waiting requests keep of their bodies.
};

/// The stack of the thread that speaks HTTP, parses and renders.
size_t http_stack_bytes();

/// The most that a server holds besides its model and its layout.
uint64_t serving_bytes(const Choices& choices, size_t vocabulary, int queue);

}  // namespace plimsoll::serve
