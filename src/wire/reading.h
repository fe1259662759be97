#pragma once

// From each API's body to a Request. All throw kUsage.

#include "wire/content.h"
#include "wire/field.h"
#include "wire/request.h"

namespace plimsoll::wire {

// The request comes in with the server's defaults.
void read_chat(const Field& body, Request& request);
void read_completion(const Field& body, Request& request);
void read_response(const Field& body, Request& request);
void read_messages(const Field& body, Request& request);

}  // namespace plimsoll::wire
