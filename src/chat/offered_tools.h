#pragma once

// Reads the tools that a request offers, in any API's form, as the plain functions that a model can call.

#include <string>
#include <string_view>
#include <vector>

#include "chat/field.h"
#include "chat/request.h"

namespace plimsoll::chat {

/// A free-form tool is shown as a function with this one parameter, a text.
constexpr std::string_view kFreeFormParameter = "input";
constexpr std::string_view kSearchToolName = "tool_search";

/// Collects the tools first, since the name that one is shown by depends on the others. All throw kUsage.
class OfferedTools {
 public:
  /// Starts with the body's `tools`.
  OfferedTools(const Field& body, Request& request);

  /// A tool that the conversation brings in. It replaces one of the same name.
  void add_later(const Field& tool) { add(tool, Field(nullptr), true); }
  void withdraw(std::string_view name, bool is_withdrawn);
  /// Puts the tools in the request, with the body's choice among them.
  void settle();

  // Once they are settled.
  std::string shown_name(std::string_view space, std::string_view name) const;
  bool has(std::string_view name) const;

 private:
  struct Offer {
    ClientTool known;
    Tool tool;
    bool is_withdrawn = false;
  };

  void add(const Field& tool, const Field& space, bool may_replace);
  void leave_out(const Field& tool);
  void describe_free_form(const Field& format, Tool& tool);
  void name_those_in_spaces();
  std::string chosen_name(const Field& choice) const;
  void read_choice(const Field& choice);
  void read_mode(const Field& mode);

  Field body_;
  Request& request_;
  std::vector<Offer> offers_;
};

}  // namespace plimsoll::chat
