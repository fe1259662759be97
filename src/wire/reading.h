#pragma once

// From each API's body to a Request, and the parts that the APIs have in common. All throw kUsage.

#include <initializer_list>

#include "wire/field.h"
#include "wire/request.h"

namespace plimsoll::wire {

// The request comes in with the server's defaults.
void read_chat(const Field& body, Request& request);
void read_completion(const Field& body, Request& request);
void read_response(const Field& body, Request& request);
void read_messages(const Field& body, Request& request);

/// Streaming, sampling, and the extensions that other local servers have made usual.
void read_common(const Field& body, Request& request);
void refuse_unless_blank(const Field& body, std::initializer_list<std::string_view> keys, std::string_view remedy);
std::optional<int> read_max_tokens(const Field& field);
/// Call it after `read_openai_format`. A JSON answer gets none, since it would seem finished and not be valid.
void read_stop_strings(const Field& field, Request& request);
void read_effort(const Field& field, Request& request);

Role read_role(const Field& field);
/// A text, or a list of parts that are all text.
std::string read_text_parts(const Field& content);
void append_paragraph(std::string& text, std::string_view paragraph);

void add_tool(const Field& function, std::string_view schema_key, Request& request);
/// These two take both OpenAI's forms: with the details in a member of their own, and without.
void read_openai_tools(const Field& body, Request& request);
void read_openai_format(const Field& format, Request& request);
void choose_tool(ToolChoice choice, const Field& field, const Field& name, Request& request);

}  // namespace plimsoll::wire
