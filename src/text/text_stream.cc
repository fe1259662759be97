#include "text/text_stream.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/utf8.h"

namespace plimsoll {
namespace {

constexpr std::string_view kReplacement = "\xef\xbf\xbd";
constexpr size_t kLongestUnfinishedCharacter = 3;

}  // namespace

TextStream::Stop::Stop(std::string stop_string) : text(std::move(stop_string)), fallback(text.size() + 1) {
  for (size_t length = 2; length <= text.size(); ++length) {
    advance(text[length - 1]);
    fallback[length] = matched;
  }
  matched = 0;
}

bool TextStream::Stop::advance(char byte) {
  while (matched > 0 && text[matched] != byte) matched = fallback[matched];
  if (text[matched] == byte) ++matched;
  if (matched < text.size()) return false;
  matched = fallback[matched];
  return true;
}

TextStream::TextStream(std::vector<std::string> stop_strings, size_t longest_piece) {
  size_t longest_stop = 0;
  for (std::string& text : stop_strings) {
    if (find_invalid_utf8(text) != std::string_view::npos) {
      fail(ErrorKind::kUsage, "bad_stop_string", "the stop string \"{}\" is not UTF-8; give it in UTF-8",
           printable(text));
    }
    longest_stop = std::max(longest_stop, text.size());
    if (!text.empty()) stops_.emplace_back(std::move(text));
  }
  undecoded_.reserve(kLongestUnfinishedCharacter + longest_piece);
  text_.reserve(longest_stop + kReplacement.size() * undecoded_.capacity());
}

std::string_view TextStream::push(std::string_view bytes) {
  if (stopped_) return {};
  drop_released();
  undecoded_ += bytes;
  std::string_view rest = undecoded_;
  while (!rest.empty()) {
    const Utf8Char next = decode_utf8(rest);
    if (next.status == Utf8Status::kIncomplete) break;
    append(next.status == Utf8Status::kValid ? rest.substr(0, next.length) : kReplacement);
    rest.remove_prefix(next.length);
  }
  undecoded_.erase(0, undecoded_.size() - rest.size());
  size_t held = 0;
  for (const Stop& stop : stops_) held = std::max(held, stop.matched);
  return release(text_.size() - held);
}

std::string_view TextStream::finish() {
  if (stopped_) return {};
  drop_released();
  if (!undecoded_.empty()) append(kReplacement);
  undecoded_.clear();
  for (Stop& stop : stops_) stop.matched = 0;
  return release(text_.size());
}

void TextStream::drop_released() {
  text_.erase(0, released_);
  if (cut_) *cut_ -= released_;
}

void TextStream::append(std::string_view character) {
  for (const char byte : character) {
    text_ += byte;
    for (Stop& stop : stops_) {
      if (stop.advance(byte)) cut_ = std::min(cut_.value_or(text_.size()), text_.size() - stop.text.size());
    }
  }
}

/// `settled`: no stop string can still turn out to start before it.
std::string_view TextStream::release(size_t settled) {
  stopped_ = cut_ && *cut_ <= settled;
  released_ = std::min(settled, cut_.value_or(settled));
  return std::string_view(text_).substr(0, released_);
}

}  // namespace plimsoll
