// `device`: what this machine has, and the catalogue of others.

#include "api/planning/host_bandwidth.h"
#include "backends/cpu/cpu_backend.h"
#include "cli/commands/commands.h"
#include "cli/reports/device_reports.h"
#include "device/disk_speed.h"
#include "hub/hub_settings.h"

namespace plimsoll {
namespace {

struct DeviceFlags {
  std::optional<std::string> name;
  std::optional<std::string> disk;
  bool list = false;
};

/// By default, the disk that downloads go to.
Observed<double> measure_disk(const Arguments& arguments, const std::optional<std::string>& chosen) {
  std::error_code error;
  if (chosen && !std::filesystem::exists(*chosen, error)) {
    fail(ErrorKind::kUsage, "bad_value", "--disk: {} cannot be found; name a folder or a file on that disk", *chosen);
  }
  try {
    const std::filesystem::path path = chosen ? std::filesystem::path(*chosen) : HubSettings::from_environment().cache;
    return disk_read_speed(path, plimsoll_home(), arguments.probe_again);
  } catch (const Error& fault) {
    return Observed<double>::unavailable(fault.what());
  }
}

MachineReport measure_machine(const Arguments& arguments, const DeviceFlags& flags) {
  const KernelSet& kernels = select_kernels();
  MachineReport machine{.cpu = detect_device(), .isa = std::string(kernels.name)};
  machine.disk_read_gbs = measure_disk(arguments, flags.disk);
  machine.gpus = detect_accelerators(machine.findings);
  machine.bandwidth_gbs = measure_host_bandwidth(arguments, machine.cpu, machine.cpu.available_bytes, machine.findings);
  return machine;
}

int device_command(const Arguments& arguments, const DeviceFlags& flags) {
  const bool measures = arguments.probe_again || arguments.request.threads || flags.disk;
  if (int{flags.list} + int{flags.name.has_value()} + int{measures} > 1) {
    fail(ErrorKind::kUsage, "usage",
         "--list, --device and the flags that measure this machine do not go together; give one of them");
  }
  if (flags.list) {
    print_catalogue(load_catalogue(), arguments.json);
  } else if (flags.name) {
    print_catalogue_device(find_accelerator(*flags.name), arguments.json);
  } else {
    print_machine(measure_machine(arguments, flags), arguments.json);
  }
  return 0;
}

}  // namespace

void declare_device_command(CommandLine& line, Arguments& to) {
  const auto flags = std::make_shared<DeviceFlags>();
  Command& device = add_command(
      line, to, {"device"}, "Show this machine's memory, cores, disk and GPUs, or a device from the catalogue",
      [flags](const Arguments& arguments) { return device_command(arguments, *flags); },
      "  plimsoll device\n  plimsoll device --device 4090\n  plimsoll device --device \"m2 max 32gb\"\n"
      "  plimsoll device --list");
  device.text("--device", "NAME[:COUNT]", flags->name, "A device from the catalogue, such as rtx4090 or \"m2 max\"")
      .flag("--list", flags->list, "List the catalogue, with the devices of the file that PLIMSOLL_DEVICES names")
      .text("--disk", "PATH", flags->disk, "Time the disk that holds this folder or file (default: the downloads')");
  add_probe_option(device, to);
  add_threads_option(device, to);
}

}  // namespace plimsoll
