#include "tune/stored_rates.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/median.h"

namespace plimsoll {
namespace {

/// Beyond the noise of a full measurement or of several short ones, and beyond that of one short one.
constexpr double kClearlyFaster = 1.25;
constexpr double kFarFaster = 2;
/// The share of a busy machine's CPU wavers by less.
constexpr double kClearlyFreer = 0.3;
constexpr int kSamplesOfLoad = 6;
constexpr int kSamplesOfCheck = 3;

bool is_rate(const Json& value) { return value.is_number() && value >= 1 && std::isfinite(value.get<double>()); }

const Json& member_of(const Json& object, const char* key, Json::value_t type) {
  static const Json none;
  return object.contains(key) && object[key].type() == type ? object[key] : none;
}

std::vector<Probe> distinct_where(std::span<const Probe> probes, const std::function<bool(const std::string&)>& wants) {
  std::vector<Probe> found;
  std::set<std::string> seen;
  for (const Probe& probe : probes) {
    if (const std::string key = probe.key(); wants(key) && seen.insert(key).second) found.push_back(probe);
  }
  return found;
}

}  // namespace

StoredRates::StoredRates(const Json& file) {
  for (const auto& [key, rate] : member_of(file, "rates", Json::value_t::object).items()) {
    if (!is_rate(rate)) continue;
    results_[key] = {rate.get<double>()};
    unchecked_.insert(key);
  }
  for (const Json& key : member_of(file, "undisturbed", Json::value_t::array)) {
    if (key.is_string()) unchecked_.erase(key.get<std::string>());
  }
  for (const auto& [key, entry] : member_of(file, "under_load", Json::value_t::object).items()) {
    if (!entry.contains("rate") || !is_rate(entry["rate"])) continue;
    const Json& share = member_of(entry, "cpu_share", Json::value_t::number_float);
    if (share >= 0 && share < ProbeResult::kUndisturbedShare)
      results_.emplace(key, ProbeResult{entry["rate"].get<double>(), share.get<double>()});
  }
}

Json StoredRates::to_json() const {
  Json file{{"rates", Json::object()}, {"undisturbed", Json::array()}, {"under_load", Json::object()}};
  for (const auto& [key, result] : results_) {
    if (result.is_disturbed()) {
      file["under_load"][key] = {{"rate", result.rate}, {"cpu_share", result.cpu_share}};
      continue;
    }
    file["rates"][key] = result.rate;
    if (!unchecked_.contains(key)) file["undisturbed"].push_back(key);
  }
  return file;
}

Rates StoredRates::rates() const {
  Rates rates;
  for (const auto& [key, result] : results_) rates[key] = result.rate;
  return rates;
}

std::optional<double> StoredRates::contention(std::span<const Probe> probes) const {
  ProbeResult worst;
  for (const Probe& probe : probes) {
    if (const auto found = results_.find(probe.key()); found != results_.end())
      worst.cpu_share = std::min(worst.cpu_share, found->second.cpu_share);
  }
  return worst.is_disturbed() ? std::optional(worst.cpu_share) : std::nullopt;
}

void StoredRates::clear() {
  drop_if([](const std::string&, const ProbeResult&) { return true; });
}

Rates StoredRates::drop_disturbed(std::span<const Probe> probes, const Measure& measure) {
  const std::vector<Probe> known = distinct_where(probes, [&](const auto& key) { return results_.contains(key); });
  if (known.empty()) return {};
  Rates dropped = rates();
  // Arithmetic needs no large working set, and its rate varies least on an idle machine.
  const auto tiled = std::ranges::find(known, Probe::Kind::kMatmulTiled, &Probe::kind);
  const Probe sentinel = tiled != known.end() ? *tiled : Probe{};
  const bool was_busy = contention(known).has_value();
  const bool has_doubts =
      was_busy || std::ranges::any_of(known, [&](const Probe& probe) { return unchecked_.contains(probe.key()); });
  const ProbeResult now = measure({&sentinel, 1}, has_doubts ? kSamplesOfLoad : 1).at(sentinel.key());

  if (was_busy) {
    drop_if([&](const std::string&, const ProbeResult& then) {
      return then.is_disturbed() && (!now.is_disturbed() || now.cpu_share > then.cpu_share + kClearlyFreer);
    });
  }
  // CPU time does not show every disturbance, such as another guest on a virtual machine's host.
  const auto then = results_.find(sentinel.key());
  if (then != results_.end() && !then->second.is_disturbed() && now.rate > kFarFaster * then->second.rate) {
    clear();
  } else if (!now.is_disturbed()) {
    check(known, measure);
  }
  std::erase_if(dropped, [&](const auto& rate) { return results_.contains(rate.first); });
  return dropped;
}

void StoredRates::check(std::span<const Probe> probes, const Measure& measure) {
  const std::vector<Probe> doubted = distinct_where(probes, [&](const auto& key) { return unchecked_.contains(key); });
  if (doubted.empty()) return;
  const ProbeResults now = measure(doubted, kSamplesOfCheck);
  std::vector<double> gains;
  gains.reserve(now.size());
  for (const auto& [key, result] : now) gains.push_back(result.rate / results_.at(key).rate);
  const bool are_all_spoiled = median(gains) > kClearlyFaster;
  drop_if([&](const std::string& key, const ProbeResult& then) {
    if (!unchecked_.contains(key)) return false;
    return are_all_spoiled || (now.contains(key) && now.at(key).rate > kFarFaster * then.rate);
  });
  for (const auto& [key, result] : now) {
    if (!result.is_disturbed() && unchecked_.erase(key) > 0) has_changed_ = true;
  }
}

void StoredRates::complete(std::span<const Probe> probes, const Measure& measure, bool again, bool may_drop) {
  if (again && !probes.empty()) {
    for (const auto& [key, result] : measure(distinct_where(probes, [](const auto&) { return true; }), 0)) {
      const auto stored = results_.find(key);
      const bool is_worse = result.is_disturbed() && stored != results_.end() && !stored->second.is_disturbed() &&
                            (!unchecked_.contains(key) || result.rate < stored->second.rate);
      if (!is_worse) set(key, result);
    }
  }
  // Probing can drop disturbed rates, which are then missing in their turn.
  for (std::vector<Probe> missing = missing_of(probes); !missing.empty(); missing = missing_of(probes))
    probe_beside_stored_reads(missing, measure, may_drop);
}

std::vector<Probe> StoredRates::missing_of(std::span<const Probe> probes) const {
  return distinct_where(probes, [&](const std::string& key) { return !results_.contains(key); });
}

/// On a shared machine the memory's speed changes from minute to minute. So a new stream is timed beside the plain read
/// that is already stored for its working set, and kept at that one's level, which is the one that runs have corrected.
/// But a read that is now much faster shows that the stored probes were disturbed. That working set's are then
/// dropped, if `may_drop`.
void StoredRates::probe_beside_stored_reads(std::vector<Probe> probes, const Measure& measure, bool may_drop) {
  const auto stored_read = [&](const Probe& probe) {
    const bool is_stream = probe.kind == Probe::Kind::kMatmulStream || probe.kind == Probe::Kind::kAttentionStream;
    const Probe read{.kind = Probe::Kind::kRead, .working_set = probe.working_set};
    return is_stream && results_.contains(read.key()) ? std::optional(read) : std::nullopt;
  };
  const size_t wanted = probes.size();
  for (size_t i = 0; i < wanted; ++i) {
    const std::optional<Probe> read = stored_read(probes[i]);
    if (read && std::ranges::count(probes, read->key(), &Probe::key) == 0) probes.push_back(*read);
  }
  ProbeResults measured = measure(probes, 0);
  for (const Probe& read : std::span(probes).subspan(wanted)) {
    const std::string key = read.key();
    if (!may_drop || measured.at(key).rate < kClearlyFaster * results_.at(key).rate) continue;
    drop_if([&](const std::string& other, const ProbeResult&) { return other.ends_with(key.substr(key.find('/'))); });
    set(key, measured.at(key));
  }
  probes.resize(wanted);
  for (const Probe& probe : probes) {
    const std::optional<Probe> read = stored_read(probe);
    if (!read) continue;
    const ProbeResult& then = results_.at(read->key());
    const ProbeResult& now = measured.at(read->key());
    ProbeResult& stream = measured.at(probe.key());
    stream = {stream.rate * then.rate / now.rate, std::min({stream.cpu_share, then.cpu_share, now.cpu_share})};
  }
  for (const Probe& probe : probes) set(probe.key(), measured.at(probe.key()));
  for (const Probe& probe : probes) {
    const std::optional<Probe> read = stored_read(probe);
    if (read && unchecked_.contains(read->key()) && !measured.at(probe.key()).is_disturbed())
      unchecked_.insert(probe.key());
  }
}

void StoredRates::set(const std::string& key, const ProbeResult& result) {
  results_[key] = result;
  unchecked_.erase(key);
  has_changed_ = true;
}

void StoredRates::drop_if(const std::function<bool(const std::string&, const ProbeResult&)>& is_spoiled) {
  has_changed_ |= std::erase_if(results_, [&](const auto& each) { return is_spoiled(each.first, each.second); }) > 0;
  std::erase_if(unchecked_, [&](const std::string& key) { return !results_.contains(key); });
}

}  // namespace plimsoll
