#pragma once

// A PromptText records which bytes of a prompt its template wrote. Only those may become control tokens.

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

struct TextSpan {
  size_t begin = 0;
  size_t end = 0;
};

/// Keeps `spans` in order, and joins those that touch.
template <class Spans>
void append_span(Spans& spans, TextSpan span) {
  if (span.begin >= span.end) return;
  if (!spans.empty() && spans.back().end == span.begin) {
    spans.back().end = span.end;
  } else {
    spans.push_back(span);
  }
}

/// Those of the ordered `spans` that end after `offset`.
inline std::span<const TextSpan> spans_after(std::span<const TextSpan> spans, size_t offset) {
  return {std::ranges::upper_bound(spans, offset, {}, &TextSpan::end), spans.end()};
}

struct PromptText {
  std::string text;
  std::vector<TextSpan> trusted;  ///< The template's own bytes. All others came from messages, tools or documents.

  void append_trusted(std::string_view more) {
    append_span(trusted, {text.size(), text.size() + more.size()});
    text += more;
  }
  /// Takes a text in which `trusted_text` has marked some parts.
  void append_marked(std::string_view marked);
};

/// Stands on both sides of the trusted parts of a string that is handed to a template. No UTF-8 text holds this byte.
constexpr char kTrustMark = '\xff';

/// For what Plimsoll itself writes into a message, such as its role or the markers of a call.
inline std::string trusted_text(std::string_view text) { return kTrustMark + std::string(text) + kTrustMark; }

/// Calls `visit(part, is_trusted)` on each part of a marked text.
template <class Visit>
void for_each_marked_part(std::string_view marked, Visit visit) {
  for (bool is_trusted = false; !marked.empty(); is_trusted = !is_trusted) {
    const std::string_view part = marked.substr(0, marked.find(kTrustMark));
    visit(part, is_trusted);
    marked.remove_prefix(std::min(part.size() + 1, marked.size()));
  }
}

inline void PromptText::append_marked(std::string_view marked) {
  for_each_marked_part(marked, [this](std::string_view part, bool is_trusted) {
    if (is_trusted) return append_trusted(part);
    text += part;
  });
}

}  // namespace plimsoll
