#include "grammar/string_formats.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

namespace plimsoll::grammar {
namespace {

/// RFC 3339, section 5.6.
std::string date_pattern() {
  return R"((\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)"
         R"((\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29))";
}

/// The same. A leap second ends a day in UTC, and so a quarter of an hour in any other zone.
std::string time_pattern() {
  return fmt::format(R"(({0}:[0-5]\d:[0-5]\d{1}([Zz]|{2})|23:59:60{1}[Zz]|{0}:(14|29|44|59):60{1}{2}))",
                     R"(([01]\d|2[0-3]))", R"((\.\d{1,40})?)", R"([+-]([01]\d|2[0-3]):[0-5]\d)");
}

/// RFC 3339, appendix A. As in ISO 8601, and as libraries write them, units may be skipped and seconds have decimals.
std::string duration_pattern() {
  const std::string seconds = R"(\d{1,20}(\.\d{1,20})?S)";
  const std::string count = R"(\d{1,20})";
  const std::string time = fmt::format("T({0}H({0}M)?({1})?|{0}M({1})?|{1})", count, seconds);
  return fmt::format("P({0}W|{1}|({0}Y({0}M)?({0}D)?|{0}M({0}D)?|{0}D)({1})?)", count, time);
}

/// RFC 3986, section 3.2.2, as is the next.
std::string ipv4_pattern() { return fmt::format(R"(({0}\.){{3}}{0})", R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))"); }

std::string ipv6_pattern() {
  const std::string group = "[0-9A-Fa-f]{1,4}";
  const auto up_to = [&](int count) {
    return count == 0 ? "" : fmt::format("({0}(:{0}){{0,{1}}})?", group, count - 1);
  };
  std::string starts = fmt::format("({}:){{6}}", group);
  for (int before = 0; before <= 5; ++before)
    starts += fmt::format("|{}::({}:){{{}}}", up_to(before), group, 5 - before);
  return fmt::format("(({0})({1}:{1}|{2})|{3}::{1}|{4}::)", starts, group, ipv4_pattern(), up_to(6), up_to(7));
}

/// RFC 5321, section 4.1.2.
std::string email_pattern() {
  return fmt::format(R"(({0}(\.{0})*|"([ !#-\[\]-~]|\\[ -~])*")@({1}(\.{1})*|\[({2}|[Ii][Pp][Vv]6:{3})\]))",
                     R"([\w!#$%&'*+/=?^`{|}~-]+)", "[A-Za-z0-9]+(-+[A-Za-z0-9]+)*", ipv4_pattern(), ipv6_pattern());
}

/// RFC 3986, appendix A.
std::string uri_pattern() {
  const auto letter = [](std::string_view more) {
    return fmt::format(R"(([\w.~!$&'()*+,;={}-]|%[0-9A-Fa-f]{{2}}))", more);
  };
  const std::string host =
      fmt::format(R"((\[({}|[Vv][0-9A-Fa-f]+\.[\w.~!$&'()*+,;=:-]+)\]|{}*))", ipv6_pattern(), letter(""));
  const std::string segments = fmt::format("(/{}*)?", letter(":@/"));
  const std::string with_authority = fmt::format(R"(//({}*@)?{}(:\d*)?{})", letter(":"), host, segments);
  const std::string scheme = "[A-Za-z][A-Za-z0-9+.-]*:";
  const std::string path = fmt::format("({}+{})?", letter(":@"), segments);
  const std::string start = fmt::format("{}({}|/?{})", scheme, with_authority, path);
  return fmt::format(R"(({0})(\?{1}*)?(#{1}*)?)", start, letter(":@/?"));
}

/// RFC 9562, section 4.
std::string uuid_pattern(std::string_view version, std::string_view variant) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9A-Fa-f]", version, variant);
}

std::vector<StringFormat> all_string_formats() {
  const std::string label = "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?";  // RFC 1123, section 2.1.
  std::vector<StringFormat> formats = {{"date", date_pattern()},
                                       {"time", time_pattern()},
                                       {"date-time", date_pattern() + "[Tt]" + time_pattern()},
                                       {"duration", duration_pattern()},
                                       {"email", email_pattern()},
                                       {"hostname", fmt::format(R"({0}(\.{0})*)", label), 253},
                                       {"ipv4", ipv4_pattern()},
                                       {"ipv6", ipv6_pattern()},
                                       {"uri", uri_pattern()},
                                       {"uuid", uuid_pattern("[0-9A-Fa-f]", "[0-9A-Fa-f]")}};
  for (const std::string_view name : {"uuid1", "uuid3", "uuid4", "uuid5", "uuid6", "uuid7", "uuid8"}) {  // Pydantic's.
    formats.push_back({name, uuid_pattern(name.substr(4), "[89ABab]")});
  }
  for (StringFormat& format : formats) format.pattern = "^" + format.pattern + "$";
  return formats;
}

}  // namespace

const StringFormat* find_string_format(std::string_view name) {
  static const std::vector<StringFormat> formats = all_string_formats();
  const auto found = std::ranges::find(formats, name, &StringFormat::name);
  return found != formats.end() ? &*found : nullptr;
}

}  // namespace plimsoll::grammar
