#include "cli/doctor/gpu_checks.h"

#include <spdlog/spdlog.h>

#include <map>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/hardware/hardware.h"
#include "base/layout.h"
#include "common/driver_files.h"
#include "common/probe.h"
#include "common/text.h"
#include "sim/install.h"

namespace gpuslice::cli {
namespace {

constexpr int kOldestDriver = 525;
// Where the GPU Operator and GKE put the driver, and the usual place.
constexpr const char* kDriverRoots[] = {"/run/nvidia/driver", "/home/kubernetes/bin/nvidia", "/"};

GpuFindings WithoutDriver(Finding driver) {
  const Finding skipped = Skip("it needs a loaded driver");
  return {{std::move(driver)}, {skipped}, {skipped}};
}

bool IsVersion(const std::string& word) {
  return word.find('.') != std::string::npos &&
         word.find_first_not_of("0123456789.") == std::string::npos;
}

// Returns the version of the loaded kernel module; empty if it can't be seen.
std::string ModuleVersion(const Machine& machine) {
  const std::string text = machine.Read(machine.Mounted("/proc/driver/nvidia/version"));
  const std::vector<std::string> words = absl::StrSplit(text.substr(0, text.find('\n')), ' ');
  const auto version = std::ranges::find_if(words, IsVersion);
  return version == words.end() ? "" : *version;
}

// A package upgrade replaces the libraries at once, and the module only when it is next loaded.
std::optional<Finding> CheckVersions(const std::string& module, const fs::path& library) {
  const std::string name = library.filename();
  const std::string installed = name.substr(std::min(name.size(), strlen("libcuda.so.")));
  if (module.empty() || !IsVersion(installed) || installed == module) return std::nullopt;
  return Fail(absl::StrCat("the loaded driver is ", module, ", but its libraries are ", installed),
              "run 'gpuslice drain', reload the driver's modules or reboot, and run "
              "'gpuslice undrain'");
}

Finding VmmSupported(const std::vector<std::string>& names) {
  std::map<std::string, int> counts;
  for (const std::string& name : names) ++counts[name];
  return Ok("supported on " + absl::StrJoin(counts, ", ", [](std::string* out, const auto& kind) {
              absl::StrAppend(out, kind.second, " x ", kind.first);
            }));
}

Finding CheckImex(const Machine& machine, const fs::path& dev_dir) {
  const auto channels = std::ssize(machine.List(dev_dir / layout::kImexDir));
  if (channels > 0) {
    return Ok(Counted(channels, "channel") + "; a pod that uses fabric handles has one to itself");
  }
  return Skip(
      "there is no channel, so slices use POSIX fds",
      "only fabric handles need one: 'mknod /dev/nvidia-caps-imex-channels/channelN c "
      "MAJOR N' for each pod, with the number of nvidia-caps-imex-channels in /proc/devices");
}

// Opens the GPUs as the agent would.
GpuFindings Open(const Machine& machine, const HardwareOptions& options, const fs::path& dev_dir) {
  spdlog::set_level(spdlog::level::err);  // The report has its warnings.
  const absl::StatusOr<std::unique_ptr<Hardware>> hardware = Hardware::Open(options);
  if (!hardware.ok()) {
    const Finding failure = FromMessage(Finding::Verdict::kFail, Message(hardware.status()));
    if (!failure.text.starts_with("GPU ")) return WithoutDriver(failure);
    return {{Ok("it loads")}, {failure}, {CheckImex(machine, dev_dir)}};
  }
  std::vector<std::string> names;
  for (const Device& device : (*hardware)->devices) names.push_back(device.info().name);
  GpuFindings findings{
      {Ok((*hardware)->driver_version + (options.simulator_dir ? ", simulated" : ""))},
      {VmmSupported(names)},
      {CheckImex(machine, dev_dir)}};
  for (const std::string& warning : (*hardware)->warnings)
    findings.vmm.push_back(FromMessage(Finding::Verdict::kWarn, warning));
  return findings;
}

Finding NoLibraries(const Machine& machine, const fs::path& root) {
  const std::string text = absl::StrCat("there is no ", layout::kCuda, " under ", root.string());
  for (const char* other : kDriverRoots) {
    // This is only for a hint, so a place that can't be searched is passed over.
    if (!FindDriverLibrary(machine.File(other), layout::kCuda).value_or(std::nullopt)) continue;
    return Fail(text, absl::StrCat("the driver is under ", other,
                                   ": give that as --driver-root, or as the chart's "
                                   "host.driverRoot"));
  }
  return Fail(text, absl::StrCat("install NVIDIA's driver, R", kOldestDriver,
                                 " or newer, or give its --driver-root; to try gpuslice with no "
                                 "GPU, add --simulate 2x80Gi"));
}

// A driver that runs in a container makes its nodes under its own root.
fs::path DevDir(const Machine& machine, const fs::path& driver_root) {
  const fs::path own = machine.File(driver_root / "dev");
  return machine.Has(machine.File("/dev/nvidiactl")) || !machine.Has(own) ? machine.File("/dev")
                                                                          : own;
}

}  // namespace

GpuFindings CheckGpus(const Machine& machine, const std::optional<fs::path>& driver_root) {
  const fs::path root = driver_root.value_or("/");
  const fs::path dev_dir = DevDir(machine, root);
  const bool by_loader = !driver_root && machine.File("/") == "/";
  const bool loaded = machine.Has(dev_dir / "nvidiactl");
  const std::optional<fs::path> library =
      machine.Known(FindDriverLibrary(machine.File(root), layout::kCuda));
  if (!library && !(by_loader && loaded)) return WithoutDriver(NoLibraries(machine, root));

  const std::string module = ModuleVersion(machine);
  if (int major = 0; absl::SimpleAtoi(module.substr(0, module.find('.')), &major)) {
    if (major < kOldestDriver) {
      return WithoutDriver(Fail(absl::StrCat("driver ", module, " is too old"),
                                absl::StrCat("install R", kOldestDriver, " or newer")));
    }
  }
  if (auto mismatch = CheckVersions(module, library.value_or(""))) return WithoutDriver(*mismatch);
  // The libraries would load what is missing, and the doctor changes nothing.
  for (const char* node : {"nvidiactl", "nvidia-uvm"}) {
    if (machine.Has(dev_dir / node)) continue;
    return WithoutDriver(Fail(absl::StrCat("there is no /dev/", node),
                              "load the driver's modules, as 'nvidia-smi && nvidia-modprobe -u "
                              "-c=0' does, and have that done at boot"));
  }
  HardwareOptions options;
  if (!by_loader) options.driver_root = machine.File(root);
  return Open(machine, options, dev_dir);
}

GpuFindings CheckAgentsGpus(const Machine& machine, const AgentsGpus& gpus) {
  if (gpus.drained) return WithoutDriver(Skip("it is left unloaded while the agent is drained"));
  GpuFindings findings{{Ok(absl::StrCat(gpus.driver_version, gpus.simulated ? ", simulated" : "",
                                        ", in use by the agent"))},
                       {VmmSupported(gpus.names)}};
  for (const std::string& warning : gpus.warnings)
    findings.vmm.push_back(FromMessage(Finding::Verdict::kWarn, warning));
  if (gpus.simulated) {
    findings.imex = {CheckImex(machine, gpus.cuda_library.parent_path() / layout::kSimDevDir)};
    return findings;
  }
  findings.imex = {CheckImex(machine, DevDir(machine, kDriverRoots[0]))};
  // The agent's own file may have been deleted; its link leads to what a new program would get.
  const fs::path link = gpus.cuda_library.parent_path() / layout::kCuda;
  std::error_code ignored;
  const fs::path library = machine.Has(link) ? fs::canonical(link, ignored) : "";
  if (auto mismatch = CheckVersions(gpus.driver_version, library)) findings.driver = {*mismatch};
  const int others =
      machine.Known(CountGpus(machine.File("/dev"))) - static_cast<int>(gpus.names.size());
  if (others > 0) {
    findings.vmm.push_back(Skip(absl::StrCat("the agent leaves out ", others, " of the GPUs"),
                                "see its --only-gpus, and any warning here"));
  }
  return findings;
}

GpuFindings CheckSimulatedGpus(const Machine& machine, const std::string& spec) {
  std::error_code error;
  const fs::path temporary = fs::temp_directory_path(error);
  std::string dir = (error ? "/tmp" : temporary) / "gpuslice-doctor-XXXXXX";
  if (mkdtemp(dir.data()) == nullptr) {
    return WithoutDriver(Fail(Message(FileError("make", dir)), "set TMPDIR to a writable place"));
  }
  const absl::Cleanup remove = [&] { fs::remove_all(dir, error); };
  const std::string failure = sim::Install(dir, spec, InstalledLibraryDir(layout::kInstalledSim));
  if (!failure.empty())
    return WithoutDriver(FromMessage(Finding::Verdict::kFail, "--simulate: " + failure));
  return Open(machine, {.simulator_dir = dir}, fs::path(dir) / layout::kSimDevDir);
}

}  // namespace gpuslice::cli
