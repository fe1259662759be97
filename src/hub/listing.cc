#include "hub/listing.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/arithmetic.h"
#include "base/json.h"
#include "base/strings.h"
#include "hub/names.h"
#include "hub/remote_file.h"

namespace plimsoll {
namespace {

constexpr uint64_t kLargestPage = 4 * kMiB;  // The hub's pages hold 1,000 entries, about 400 KB.
constexpr int kMostPages = 50;
constexpr size_t kMostFiles = 50'000;

[[noreturn]] void fail_reply(const std::string& repository, std::string_view fault) {
  fail(ErrorKind::kFailed, "bad_server_reply", "the hub's listing of {} {}; check HF_ENDPOINT and any proxy",
       repository, fault);
}

struct ApiReply {
  HttpReply http;
  Json json;  ///< Null unless the request succeeded.
};

ApiReply get_json(HttpClient& client, const std::string& repository, const std::string& url, Timeouts timeouts) {
  constexpr std::chrono::seconds kBriefTimeout(3);
  const bool brief = timeouts == Timeouts::kShort;
  const std::chrono::seconds timeout = client.settings().listing_timeout;
  std::string body;
  const auto collect = [&](const HttpReply&, std::string_view bytes) {
    if (body.size() + bytes.size() > kLargestPage) fail_reply(repository, "is too large");
    body += bytes;
    return true;
  };
  HttpReply reply;
  client.retry(repository, brief ? RetryPolicy{.tries = 1} : RetryPolicy{}, [&] {
    body.clear();
    reply = client.get({.url = url, .timeout = brief ? std::min(timeout, kBriefTimeout) : timeout, .on_body = collect});
  });
  if (!reply.ok()) return {reply, nullptr};
  try {
    return {reply, parse_json(body, repository)};
  } catch (const Error&) {
    fail_reply(repository, "is not JSON");
  }
}

/// Null where there is no such member.
const Json& member(const Json& object, const char* key) {
  static const Json null;
  const Json* found = find_member(object, key);
  return found != nullptr ? *found : null;
}

std::optional<uint64_t> size_member(const Json& object) {
  constexpr uint64_t kLargestFile = uint64_t{1} << 60;
  const Json& value = member(object, "size");
  if (!value.is_number_unsigned() || value.get<uint64_t>() > kLargestFile) return std::nullopt;
  return value.get<uint64_t>();
}

bool has_valid_ids(const ListedFile& file) {
  return is_hex(file.git_id, 40) && (file.lfs_sha256.empty() || is_hex(file.lfs_sha256, 64));
}

void add_page(const HttpClient& client, const std::string& repository, const Json& page, Listing& listing) {
  if (!page.is_array()) fail_reply(repository, "is not a list");
  for (const Json& entry : page) {
    const std::string path = string_member(entry, "path");
    if (string_member(entry, "type") != "file" || !is_safe_relative_path(path)) continue;
    const std::optional<uint64_t> size = size_member(entry);
    const ListedFile file{size.value_or(0), string_member(entry, "oid"), string_member(member(entry, "lfs"), "oid")};
    // A gated repository lists its files to anyone, with asterisks for their checksums.
    if (file.checksum().starts_with('*')) fail_gated(client, repository);
    if (!size || !has_valid_ids(file)) fail_reply(repository, "has a bad size or checksum for " + printable(path));
    listing[path] = file;
  }
  if (listing.size() > kMostFiles) fail_reply(repository, "has too many files");
}

/// From `Link: <URL>; rel="next"`. Empty on the last page.
std::string next_page(const HttpReply& reply, const std::string& endpoint) {
  for (const std::string& link : split_at(reply.header("link"), "<")) {
    const size_t end = link.find('>');
    if (end == std::string::npos || link.find("next", end) == std::string::npos) continue;
    const std::string url = link.substr(0, end);
    return url.starts_with('/') ? endpoint.substr(0, endpoint.find('/', endpoint.find("//") + 2)) + url : url;
  }
  return {};
}

std::string api_url(const HttpClient& client, const std::string& repository) {
  return client.settings().endpoint + "/api/models/" + repository;
}

}  // namespace

std::string fetch_commit(HttpClient& client, const std::string& repository, const std::string& revision) {
  const std::string url = api_url(client, repository) + "/revision/" + percent_encode(revision, "") + "?expand=sha";
  const ApiReply reply = get_json(client, repository, url, Timeouts::kFull);
  if (reply.http.header("x-error-code") == "RevisionNotFound") {
    fail(ErrorKind::kUsage, "no_such_revision", "{} has no branch, tag or commit {}; check the address", repository,
         revision);
  }
  if (!reply.http.ok()) fail_hub_refusal(client, reply.http, repository);
  std::string commit = string_member(reply.json, "sha");
  if (!is_commit_id(commit)) fail_reply(repository, "has no valid commit id");
  return commit;
}

std::optional<Listing> fetch_listing(HttpClient& client, const std::string& repository, const std::string& commit,
                                     Timeouts timeouts) {
  Listing listing;
  std::string url = api_url(client, repository) + "/tree/" + commit + "?recursive=true";
  for (int page = 0; !url.empty(); ++page) {
    if (page == kMostPages) fail_reply(repository, "has too many pages");
    const ApiReply reply = get_json(client, repository, url, timeouts);
    if (reply.http.status == 404) return std::nullopt;
    if (!reply.http.ok()) fail_hub_refusal(client, reply.http, repository);
    add_page(client, repository, reply.json, listing);
    url = next_page(reply.http, client.settings().endpoint);
  }
  return listing;
}

std::string dump_listing(const Listing& listing) {
  std::string files;
  for (const auto& [path, file] : listing) {
    Json entry = {{"size", file.size}, {"blob_id", file.git_id}};
    if (!file.lfs_sha256.empty()) entry["lfs_sha256"] = file.lfs_sha256;
    files += fmt::format("{}\n{}: {}", files.empty() ? "" : ",", dump_json(path), dump_json(entry, -1));
  }
  return R"({"format_version": 1, "files": {)" + files + "\n}}\n";
}

std::optional<Listing> parse_listing(const std::string& text) {
  Json json;
  try {
    json = parse_json(text, "a listing");
  } catch (const Error&) {
    return std::nullopt;
  }
  const Json& files = member(json, "files");
  if (member(json, "format_version") != 1 || !files.is_object()) return std::nullopt;
  Listing listing;
  for (const auto& [path, entry] : files.items()) {
    const std::optional<uint64_t> size = size_member(entry);
    const ListedFile file{size.value_or(0), string_member(entry, "blob_id"), string_member(entry, "lfs_sha256")};
    if (!size || !has_valid_ids(file)) return std::nullopt;
    if (is_safe_relative_path(path)) listing[path] = file;
  }
  return listing;
}

}  // namespace plimsoll
