#include "formats/sniff.h"

#include <algorithm>
#include <string>

#include "base/fail.h"
#include "base/strings.h"
#include "base/utf8.h"

namespace plimsoll {
namespace {

constexpr size_t kHeadBytes = 4096;
constexpr size_t kAbsent = std::string_view::npos;

std::string read_head(const ByteSource& source, size_t most) {
  return source.read_string(0, std::min<uint64_t>(source.size(), most));
}

std::string_view trimmed(std::string_view text) {
  consume_prefix(text, "\xef\xbb\xbf");
  return trim_both(text);
}

/// Both weight formats have a zero among their first eight bytes, so neither passes for text.
bool is_text(std::string_view head) {
  const size_t invalid = find_invalid_utf8(head);
  return !contains(head, '\0') && (invalid == kAbsent || invalid + 4 > kHeadBytes);
}

/// Servers open their JSON errors with one of a few keys, none of which opens a model's file.
bool is_json_error(std::string_view text) {
  if (!text.starts_with('{')) return false;
  const std::string_view members = trimmed(text.substr(1));
  constexpr std::string_view kKeys[] = {"\"error\"", "\"errors\"", "\"message\"", "\"detail\"", "\"code\"", "\"Code\""};
  return std::ranges::any_of(kKeys, [&](auto key) { return members.starts_with(key); });
}

void refuse_text(const std::string& name, std::string_view text, ExpectedContent expected) {
  if (text.starts_with("version https://git-lfs")) {
    fail(ErrorKind::kBadModel, "lfs_pointer",
         "{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository", name);
  }
  if (text.starts_with('<')) {
    fail(ErrorKind::kBadModel, "html_page",
         "{} is a web page (HTML or XML), not a model file; download it from its direct link (/resolve/, not /blob/), "
         "with a token if the model is gated",
         name);
  }
  if (is_json_error(text)) {
    fail(ErrorKind::kBadModel, "error_page",
         "{} holds a server's error message ({}); check the link and your access token, and download it again", name,
         printable(text));
  }
  if (expected == ExpectedContent::kWeights) {
    fail(ErrorKind::kBadModel, "not_a_model",
         "{} holds text ({}), not weights; check that it is the right file, or download it again", name,
         printable(text.substr(0, text.find_first_of("\r\n")), 60));
  }
}

}  // namespace

bool has_gguf_magic(const ByteSource& source) { return read_head(source, kGgufMagic.size()) == kGgufMagic; }

bool looks_like_config(const ByteSource& source) {
  const std::string head = read_head(source, kHeadBytes);
  return is_text(head) && trimmed(head).starts_with('{') && !is_json_error(trimmed(head));
}

void reject_failed_download(const ByteSource& source, ExpectedContent expected) {
  const std::string head = read_head(source, kHeadBytes);
  if (head.empty()) {
    fail(ErrorKind::kBadModel, "empty_file", "{} is empty; check that the disk has room, and download it again",
         source.name());
  }
  if (head.find_first_not_of('\0') == kAbsent) {
    fail(ErrorKind::kBadModel, "truncated_file",
         "{} starts with nothing but zeros, as an unfinished download does; finish it, or download it again",
         source.name());
  }
  if (is_text(head)) refuse_text(source.name(), trimmed(head), expected);
}

}  // namespace plimsoll
