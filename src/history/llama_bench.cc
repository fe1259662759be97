#include "history/llama_bench.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/ascii.h"
#include "base/fail.h"
#include "base/strings.h"

namespace plimsoll {
namespace {

constexpr int kMostBenchTokens = 1 << 24;
constexpr size_t kNotThere = std::string_view::npos;

/// A column has one name in JSON and CSV, and often another in Markdown.
class BenchColumns {
 public:
  explicit BenchColumns(const ImportedRow& row) : row_(row) {}

  const char* either(const char* name, const char* short_name) const { return row_.has(name) ? name : short_name; }
  std::string word(const char* name, const char* short_name = "") const {
    return row_.has(name) || *short_name != 0 ? lower_ascii(row_.text(either(name, short_name))) : "";
  }
  bool is_set(const char* name, const char* short_name) const {
    return row_.flag(either(name, short_name)).value_or(false);
  }
  std::optional<int> count(const char* column, int least, int most = kMostBenchTokens) const {
    const std::optional<double> value = row_.number(column, true);
    if (!value) return std::nullopt;
    if (*value < least || *value > most || *value != std::floor(*value))
      row_.reject(column, fmt::format("a whole number from {} to {}", least, most));
    return static_cast<int>(*value);
  }

  /// "3825065984", "3.56 GiB" or "6.74 B".
  uint64_t amount(const char* column, const char* example) const {
    constexpr std::pair<std::string_view, double> kUnits[] = {{"gib", kGiB}, {"mib", kMiB}, {"b", 1e9}, {"m", 1e6}};
    const std::string cell = lower_ascii(row_.text(column));
    if (cell.empty()) row_.reject(column, example);
    const auto* unit = std::ranges::find_if(kUnits, [&](const auto& each) { return cell.ends_with(each.first); });
    const double value =
        unit == std::end(kUnits)
            ? row_.number_in(cell, column, true)
            : unit->second *
                  row_.number_in(trim_spaces(cell.substr(0, cell.size() - unit->first.size())), column, false);
    if (value < 1000 || value > 1e14) row_.reject(column, example);
    return static_cast<uint64_t>(std::llround(value));
  }

 private:
  const ImportedRow& row_;
};

/// Markdown's "pp512", "tg 128", "pp512+tg128" or "tg32 @ d4096".
void read_test_name(const ImportedRow& row, BenchRow& bench) {
  constexpr const char* kExpected = "a test such as pp512, tg128 or tg128 @ d4096";
  std::string name = lower_ascii(row.text("test"));
  std::erase(name, ' ');
  std::string_view rest = name;
  const auto take = [&](std::string_view label, int& count) {
    if (!consume_prefix(rest, label)) return;
    const uint64_t number = leading_number(consume_digits(rest)).value_or(UINT64_MAX);
    if (number > kMostBenchTokens) row.reject("test", kExpected);
    count = static_cast<int>(number);
  };
  take("pp", bench.prompt_tokens);
  take(bench.prompt_tokens > 0 ? "+tg" : "tg", bench.generated_tokens);
  take("@d", bench.depth);
  if (!rest.empty() || bench.prompt_tokens + bench.generated_tokens == 0) row.reject("test", kExpected);
}

/// Markdown's "131.42 ± 0.59", whatever a wrong encoding has made of the sign.
void read_speed_cell(const ImportedRow& row, BenchRow& bench) {
  const std::string_view text = row.text("t/s");
  const size_t sign = std::min(text.find_first_not_of("0123456789.,' "), text.size());
  const size_t after_sign = std::min(text.find_first_of("0123456789", sign), text.size());
  const auto is_of_sign = [](char letter) {
    return static_cast<unsigned char>(letter) >= 0x80 || contains("+/-? ", letter);
  };
  if (sign == 0 || !std::ranges::all_of(text.substr(sign, after_sign - sign), is_of_sign))
    row.reject("t/s", "a speed such as 131.42 \u00b1 0.59");
  bench.tps = row.number_in(trim_spaces(text.substr(0, sign)), "t/s", false);
  if (sign < text.size()) bench.deviation = row.number_in(text.substr(after_sign), "t/s", false);
}

void read_test(const ImportedRow& row, BenchRow& bench) {
  const BenchColumns columns(row);
  const char* speed_column = columns.either("avg_ts", "t/s");
  if (row.has("avg_ts")) {
    bench.prompt_tokens = columns.count("n_prompt", 0).value_or(0);
    bench.generated_tokens = columns.count("n_gen", 0).value_or(0);
    bench.depth = columns.count("n_depth", 0).value_or(0);
    if (bench.prompt_tokens + bench.generated_tokens == 0) row.reject("n_prompt", "a count above 0 there or in n_gen");
    bench.tps = row.number("avg_ts", false).value_or(0);
    bench.deviation = row.number("stddev_ts", false).value_or(0);
    bench.repetitions = std::max(1, columns.count("samples_ts_count", 0).value_or(bench.repetitions));
  } else {
    read_test_name(row, bench);
    read_speed_cell(row, bench);
  }
  if (bench.tps < 1e-6 || bench.tps > 1e8) row.reject(speed_column, "a speed above 0, in tokens a second");
  if (bench.deviation < 0 || bench.deviation > 100 * bench.tps)
    row.reject(columns.either("stddev_ts", "t/s"), "a deviation that is neither negative nor far above the speed");
}

std::vector<std::string> backends_in(const ImportedRow& row) {
  const std::string listed = BenchColumns(row).word("backends", "backend");
  std::vector<std::string> backends;
  for (const std::string_view name : split(listed, ",+ ")) {
    if (name == "cpu" || name == "zendnn" || name.ends_with("blas")) continue;
    backends.emplace_back(name == "mtl" ? "metal" : name == "hip" ? "rocm" : name);
  }
  // Builds before late 2024 have a column for each.
  bool has_flags = false;
  for (const char* name : {"cuda", "vulkan", "metal", "sycl", "opencl", "kompute"}) {
    has_flags = has_flags || row.has(name);
    if (row.flag(name).value_or(false)) backends.emplace_back(name);
  }
  if (listed.empty() && !has_flags) row.reject(row.has("avg_ts") ? "backends" : "backend", "one such as CUDA or CPU");
  return backends;
}

/// Vulkan adds its driver in brackets: "AMD Radeon RX 7900 XTX (RADV NAVI31)".
LoggedGpu logged_gpu(std::string_view name) { return {std::string(trim_spaces(name.substr(0, name.find(" ("))))}; }

std::vector<LoggedGpu> gpus_in(std::string_view list) {
  std::string outside_brackets;
  int depth = 0;
  for (const char letter : list) {
    depth += letter == '(' ? 1 : letter == ')' ? -1 : 0;
    if (depth <= 0 || (letter != ',' && letter != '/')) outside_brackets += letter;
  }
  std::vector<LoggedGpu> gpus;
  for (const std::string_view name : split(outside_brackets, ",/")) gpus.push_back(logged_gpu(trim_spaces(name)));
  return gpus;
}

std::optional<std::vector<size_t>> gpus_chosen_in(const ImportedRow& row) {
  const BenchColumns columns(row);
  std::optional<std::vector<size_t>> chosen;
  const std::string devices = columns.word("devices", "dev");
  if (!devices.empty() && devices != "auto") {
    chosen.emplace();
    for (const std::string_view name : split(devices, "/,")) {
      const std::optional<uint64_t> place = leading_number(name.substr(name.find_last_not_of("0123456789") + 1));
      if (place) chosen->push_back(*place);
    }
    if (chosen->size() < 2) return chosen;
  }
  // These flags count among the devices that were named.
  const auto place_of = [&](size_t index) { return chosen && index < chosen->size() ? (*chosen)[index] : index; };
  if (columns.word("split_mode", "sm") == "none")
    return std::vector{place_of(columns.count("main_gpu", 0).value_or(0))};
  const std::string shares = columns.word("tensor_split", "ts");
  std::vector<size_t> with_a_share;
  size_t index = 0;
  for (const std::string_view share : split(shares, "/")) {
    if (share.find_first_of("123456789") != kNotThere) with_a_share.push_back(place_of(index));
    ++index;
  }
  return with_a_share.empty() ? chosen : with_a_share;
}

void read_settings(const ImportedRow& row, BenchRow& bench) {
  const BenchColumns columns(row);
  bench.threads = columns.count(columns.either("n_threads", "threads"), 1);
  // A pass is the smaller of the two.
  bench.chunk = std::min(columns.count("n_ubatch", 1).value_or(bench.chunk),
                         columns.count("n_batch", 1).value_or(kMostBenchTokens));
  const std::optional<int> gpu_layers = columns.count(columns.either("n_gpu_layers", "ngl"), -2, INT32_MAX);
  bench.gpu_layers = gpu_layers.value_or(-1);
  bench.cpu_expert_layers = columns.count("n_cpu_moe", 0).value_or(0);
  for (const auto& [column, type] : {std::pair{"type_k", &bench.key_type}, {"type_v", &bench.value_type}}) {
    if (!row.text(column).empty()) *type = columns.word(column);
  }
  bench.gpus_used = gpus_chosen_in(row);

  // The default was off, and is auto in the builds whose default for layers is -1 instead of 99.
  const char* flash_column = columns.either("flash_attn", "fa");
  const std::string flash = columns.word(flash_column);
  bench.flash_attention =
      flash.starts_with("-1") || flash == "auto" || row.flag(flash_column).value_or(gpu_layers == -1);

  const std::string overrides = columns.word("tensor_buft_overrides", "ot");
  const std::string split_mode = columns.word("split_mode", "sm");
  if (!overrides.empty() && overrides != "none") bench.unusual_flag = "--override-tensor";
  if (!split_mode.empty() && split_mode != "none" && split_mode != "layer") bench.unusual_flag = "--split-mode";
  if (columns.is_set("no_kv_offload", "nkvo")) bench.unusual_flag = "--no-kv-offload";
  if (columns.is_set("no_op_offload", "nopo")) bench.unusual_flag = "--no-op-offload";
  if (columns.is_set("embeddings", "embd")) bench.unusual_flag = "--embeddings";
  if (columns.count(columns.either("fit_target", "fitt"), 0) > 0) bench.unusual_flag = "--fit-target";
}

/// What follows `label`; nothing if the line lacks it.
std::optional<std::string_view> text_after(std::string_view line, std::string_view label) {
  const size_t at = line.find(label);
  return at == kNotThere ? std::nullopt : std::optional(line.substr(at + label.size()));
}

}  // namespace

bool is_bench_row(const ImportedRow& row) { return row.has("avg_ts") || row.has("t/s") || row.has("model_type"); }

void BenchReader::add_row(const ImportedRow& row) {
  const BenchColumns columns(row);
  const bool is_markdown = row.has("t/s");
  if (!is_markdown && !row.has("avg_ts")) row.reject("avg_ts", "the speed in tokens a second");
  const std::optional<int> build = columns.count("build_number", 0);
  const std::string_view cpus = row.text("cpu_info");
  const char* model_column = is_markdown ? "model" : "model_type";
  BenchRow bench{.line = row.line,
                 .time_ms = row.time("test_time"),
                 .build = build ? std::to_string(*build) : "",
                 // BLAS libraries are listed before the CPU.
                 .cpu = std::string(trim_spaces(cpus.substr(cpus.rfind(',') + 1))),
                 .gpus = row.has("gpu_info") ? gpus_in(row.text("gpu_info")) : logged_gpus_,
                 .backends = backends_in(row),
                 .description = std::string(row.text(model_column)),
                 .file = std::string(row.text("model_filename")),
                 .bytes = columns.amount(is_markdown ? "size" : "model_size", "a size such as 3.56 GiB"),
                 .parameters = columns.amount(is_markdown ? "params" : "model_n_params", "a count such as 6.74 B")};
  if (bench.description.empty()) row.reject(model_column, "a description such as llama 7B Q4_0");
  // A word processor lengthens the dash of "Q4_K - Medium".
  for (const std::string_view dash : {"\u2013", "\u2014"}) {
    if (const size_t at = bench.description.find(dash); at != kNotThere)
      bench.description.replace(at, dash.size(), "-");
  }
  const double bits = 8 * static_cast<double>(bench.bytes) / static_cast<double>(bench.parameters);
  if (bits < 0.5 || bits > 64) {
    fail(ErrorKind::kUsage, "bad_run", "the model's size and parameters give {:.3g} bits a weight; correct them", bits);
  }
  read_test(row, bench);
  read_settings(row, bench);
  rows_.push_back(std::move(bench));
}

void BenchReader::add_gpu(uint64_t index, LoggedGpu gpu) {
  if (index == 0) logged_gpus_.clear();
  if (index == logged_gpus_.size()) logged_gpus_.push_back(std::move(gpu));
}

void BenchReader::add_log_line(std::string_view line) {
  line = trim_start(line, " \"#");
  const auto until_separator = [](std::string_view text) { return text.substr(0, text.find_first_of(",;|\t\"")); };
  if (line.starts_with("build: ")) {
    // "build: b828e18c7 (7948)" closes a table.
    const std::optional<uint64_t> build = leading_number(text_after(line, "(").value_or(""));
    for (; build && rows_before_build_ < rows_.size(); ++rows_before_build_) {
      if (rows_[rows_before_build_].build.empty()) rows_[rows_before_build_].build = std::to_string(*build);
    }
  } else if (line.starts_with("Device ") && contains(line, ": ")) {
    // "Device 0: NVIDIA GeForce RTX 4090, compute capability 8.9, VMM: yes, VRAM: 24080 MiB"
    LoggedGpu gpu = logged_gpu(until_separator(*text_after(line, ": ")));
    gpu.memory_gib = ceil_div(leading_number(text_after(line, "VRAM: ").value_or("")).value_or(0), kKiB);
    if (const auto index = leading_number(*text_after(line, "Device "))) add_gpu(*index, std::move(gpu));
  } else if (line.starts_with("ggml_vulkan: ") && contains(line, " = ")) {
    // "ggml_vulkan: 0 = AMD Radeon RX 7900 XTX (RADV NAVI31) (radv) | uma: 0 | ..."
    if (const auto index = leading_number(*text_after(line, ": ")))
      add_gpu(*index, logged_gpu(until_separator(*text_after(line, " = "))));
  } else if (const auto metal = text_after(line, "GPU name:"); metal && line.starts_with("ggml_metal")) {
    // "ggml_metal_device_init: GPU name:   MTL0 (Apple M2 Ultra)", or the name alone.
    const std::string_view name = until_separator(text_after(*metal, "(").value_or(*metal));
    add_gpu(0, {std::string(trim_spaces(name.substr(0, name.find(')'))))});
  }
}

std::vector<BenchRow> BenchReader::finish() {
  // The log may have been pasted below the table.
  for (BenchRow& row : rows_) {
    if (row.gpus.empty()) row.gpus = logged_gpus_;
  }
  return std::move(rows_);
}

}  // namespace plimsoll
