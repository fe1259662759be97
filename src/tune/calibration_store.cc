#include "tune/calibration_store.h"

#include <unistd.h>

#include <cmath>
#include <fstream>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>

#include "base/arithmetic.h"
#include "base/byte_source.h"
#include "base/json.h"
#include "history/describe.h"
#include "history/history.h"
#include "tune/learning.h"
#include "tune/probes.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

constexpr int kSchemaVersion = 1;

/// One file for each machine and setting, so that a home shared between machines does no harm.
fs::path file_for(const Device& device, const KernelSet& kernels, const CalibrationRequest& request) {
  std::string name =
      fmt::format("{:.60}-{}cpus-{}-{}threads", device.name, device.logical_cpus, kernels.name, request.threads);
  for (char& letter : name) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0) letter = '-';
  }
  return request.home / fmt::format("calibration-v{}", kSchemaVersion) / (name + ".json");
}

/// Anything unreadable is simply measured again.
Calibration load(const fs::path& file) {
  Calibration rates;
  try {
    const Json stored = parse_json(open_file(file)->read_all(kMiB), file.string());
    for (const auto& [key, rate] : stored.at("rates").items()) {
      if (rate.is_number() && rate >= 1 && std::isfinite(rate.get<double>())) rates[key] = rate;
    }
  } catch (const Error&) {
    return {};
  } catch (const Json::exception&) {
    return {};
  }
  return rates;
}

bool save(const fs::path& file, const Calibration& rates) {
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  const fs::path partial = fmt::format("{}.{}.partial", file.string(), ::getpid());
  std::ofstream out(partial);
  out << dump_json({{"schema_version", kSchemaVersion}, {"rates", static_cast<const Rates&>(rates)}}) << '\n';
  out.close();
  if (out) fs::rename(partial, file, error);
  const bool saved = out && !error;
  fs::remove(partial, error);
  return saved;
}

std::vector<Probe> missing_from(const Calibration& rates, std::span<const Probe> probes) {
  std::vector<Probe> missing;
  for (const Probe& probe : probes) {
    if (!rates.contains(probe.key()) && std::ranges::count(missing, probe.key(), &Probe::key) == 0)
      missing.push_back(probe);
  }
  return missing;
}

/// Once a process has predicted from a file's rates, its other predictions, such as advice, are compared with that one.
bool claim_first_use(const fs::path& file) {
  static std::mutex mutex;
  static std::set<fs::path> used;
  const std::scoped_lock lock(mutex);
  return used.insert(file).second;
}

/// On a shared machine the memory's speed changes from minute to minute. So a new stream is timed beside the plain read
/// that is already stored for its working set, and kept at that one's level, which is the one that runs have corrected.
/// But a read that is now much faster shows that the stored probes were disturbed. That working set's are then
/// dropped, if `may_drop`.
void probe_beside_stored_reads(std::vector<Probe> probes, const KernelSet& kernels, int threads, bool may_drop,
                               Calibration& rates) {
  const auto stored_read = [&](const Probe& probe) {
    const bool is_stream = probe.kind == Probe::Kind::kMatmulStream || probe.kind == Probe::Kind::kAttentionStream;
    const Probe read{.kind = Probe::Kind::kRead, .working_set = probe.working_set};
    return is_stream && rates.contains(read.key()) ? std::optional(read) : std::nullopt;
  };
  const size_t wanted = probes.size();
  for (size_t i = 0; i < wanted; ++i) {
    const std::optional<Probe> read = stored_read(probes[i]);
    if (read && std::ranges::count(probes, read->key(), &Probe::key) == 0) probes.push_back(*read);
  }
  Calibration measured = run_probes(probes, kernels, threads);
  constexpr double kClearlyFaster = 1.25;
  for (const Probe& read : std::span(probes).subspan(wanted)) {
    const std::string key = read.key();
    if (!may_drop || measured.at(key) < kClearlyFaster * rates.at(key)) continue;
    std::erase_if(rates, [&](const auto& rate) { return rate.first.ends_with(key.substr(key.find('/'))); });
    rates[key] = measured.at(key);
  }
  probes.resize(wanted);
  for (const Probe& probe : probes) {
    if (const std::optional<Probe> read = stored_read(probe))
      measured[probe.key()] *= rates.at(read->key()) / measured.at(read->key());
  }
  for (const Probe& probe : probes) rates[probe.key()] = measured.at(probe.key());
}

}  // namespace

Calibration calibrate(std::span<const Probe> probes, const Device& device, const KernelSet& kernels,
                      const CalibrationRequest& request, std::vector<Finding>& findings) {
  const fs::path file = file_for(device, kernels, request);
  Calibration rates = request.home.empty() ? Calibration{} : load(file);
  History history(request.home, findings);
  const std::string machine = machine_key(device);
  const std::string drift_note = drift_key(kernels.name, request.threads);
  std::vector<RunRecord> runs;
  if (request.learns && !probes.empty() && !request.home.empty())
    runs = history.recent({.engine = "plimsoll", .machine = machine});
  std::erase_if(runs,
                [&](const RunRecord& run) { return run.kernels != kernels.name || run.threads != request.threads; });
  int64_t drift_ms = runs.empty() ? 0 : drift_time(history.note(machine, drift_note));
  if (const std::optional<std::string> drift =
          request.finds_drift ? find_drift(runs, {rates, drift_ms}) : std::nullopt) {
    const bool is_new_build =
        std::ranges::any_of(runs, [now = build_key()](const RunRecord& run) { return run.build != now; });
    findings.push_back({Finding::Level::kWarning, "drift",
                        fmt::format("{}, as after {}throttling or with other load; this machine was probed again, and "
                                    "the runs so far count for less",
                                    *drift, is_new_build ? "a new build, " : "")});
    rates.clear();
    drift_ms = std::max(milliseconds_now(), runs.front().time_ms);
    history.set_note(machine, drift_note, std::to_string(drift_ms));
  }

  if (request.probe_again) {
    for (const Probe& probe : probes) rates.erase(probe.key());
  }
  std::vector<Probe> missing = missing_from(rates, probes);
  const bool may_drop = !probes.empty() && claim_first_use(file);
  const bool needs_saving = !missing.empty();
  while (!missing.empty()) {  // Probing can drop disturbed rates, which are then missing in their turn.
    probe_beside_stored_reads(missing, kernels, request.threads, may_drop, rates);
    missing = missing_from(rates, probes);
  }
  if (needs_saving && (request.home.empty() || !save(file, rates))) {
    findings.push_back({Finding::Level::kWarning, "calibration_not_saved",
                        "this machine's measured speeds could not be saved, so each run measures them again; set "
                        "PLIMSOLL_HOME to a folder that can be written"});
  }
  rates.learned = learn(runs, {rates, drift_ms});
  return rates;
}

}  // namespace plimsoll
