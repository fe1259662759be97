#include "jinja/traced_text.h"

#include "base/strings.h"

namespace plimsoll::jinja {
namespace {

/// Adds the spans of bytes [begin, end) of `string`, which now stand at `place`.
void copy_spans(const Value& string, size_t begin, size_t end, size_t place, Vector<TextSpan>& spans) {
  if (string.is_trusted()) return append_span(spans, {place, place + end - begin});
  for (const TextSpan& span : spans_after(string.trusted_parts(), begin)) {
    if (span.begin >= end) break;
    spend(1);
    append_span(spans, {place + std::max(span.begin, begin) - begin, place + std::min(span.end, end) - begin});
  }
}

}  // namespace

void TracedText::append_trusted(std::string_view more) {
  append_span(trusted, {text.size(), text.size() + more.size()});
  text += more;
}

void TracedText::append(const Value& string, std::string_view part) {
  if (part.empty()) return;
  const auto begin = static_cast<size_t>(part.data() - string.text().data());
  copy_spans(string, begin, begin + part.size(), text.size(), trusted);
  text += part;
}

Value substring(const Value& string, std::string_view part) {
  if (string.trusted_parts().empty()) return string.is_trusted() ? Value::trusted_string(part) : Value::string(part);
  TracedText out;
  out.append(string, part);
  return Value::adopt(std::move(out));
}

Value derived_from(const Value& string, Text changed) {
  TracedText out{std::move(changed)};
  if (string.is_trusted() || out.text.size() == string.text().size())
    copy_spans(string, 0, out.text.size(), 0, out.trusted);
  return Value::adopt(std::move(out));
}

Value from_marked(std::string_view marked) {
  if (!contains(marked, kTrustMark)) return Value::string(marked);
  TracedText out;
  out.text.reserve(marked.size());
  for_each_marked_part(marked, [&](std::string_view part, bool is_trusted) {
    if (is_trusted) return out.append_trusted(part);
    out.text += part;
  });
  return Value::adopt(std::move(out));
}

}  // namespace plimsoll::jinja
