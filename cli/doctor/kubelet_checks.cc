#include "cli/doctor/kubelet_checks.h"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/kubelet_dirs.h"
#include "common/probe.h"
#include "common/text.h"

namespace gpuslice::cli {
namespace {

constexpr std::string_view kOurResource = "/memory-gib";
constexpr char kPluginLog[] =
    "see why with 'kubectl logs -n gpuslice POD -c plugin'; if the node has no such pod, install "
    "the chart and label the node";

struct Resource {
  size_t devices = 0;
  std::set<std::string> pods;
};
using Resources = std::map<std::string, Resource>;

absl::StatusOr<Resources> ReadCheckpoint(const fs::path& file) try {
  const absl::StatusOr<std::string> text = ReadFile(file);
  if (absl::IsNotFound(text.status())) return Resources();  // No plugin has ever registered.
  if (!text.ok()) return text.status();
  const nlohmann::json data = nlohmann::json::parse(*text).at("Data");
  Resources resources;
  for (const auto& [name, devices] : data.at("RegisteredDevices").items())
    resources[name].devices = devices.size();
  for (const auto& entry : data.at("PodDeviceEntries"))
    resources[entry.at("ResourceName")].pods.insert(entry.at("PodUID").get<std::string>());
  return resources;
} catch (const nlohmann::json::exception&) {
  return absl::DataLossError(absl::StrCat(file.string(), " is damaged or in an unknown format"));
}

// Returns the names of the sockets in `dir` that something listens on.
std::vector<std::string> LiveSockets(const Machine& machine, const fs::path& dir) {
  std::vector<std::string> names;
  for (const fs::path& entry : machine.List(dir)) {
    if (machine.Known(Listens(entry, SOCK_STREAM))) names.push_back(entry.filename());
  }
  return names;
}

// Tells by the name of a resource or a socket whether its plugin sells NVIDIA's GPUs.
bool SellsGpus(const std::string& name) {
  const std::string lower = absl::AsciiStrToLower(name);
  auto has = [&](const char* part) { return absl::StrContains(lower, part); };
  // Other makers' GPUs, and NVIDIA's network cards.
  if (std::ranges::any_of(std::array{"amd", "intel", "rdma", "mlnx", "hostdev", "sriov"}, has))
    return false;
  return std::ranges::any_of(std::array{"gpu", "nvidia", "cuda", "volcano"}, has);
}

Finding CheckSockets(const Machine& machine, const fs::path& plugins, const fs::path& kubelet_dir) {
  for (const fs::path& dir : {plugins, machine.Mounted(kubelet_dir / "pod-resources")}) {
    const fs::path socket = dir / "kubelet.sock";
    const int error = ConnectError(socket, SOCK_STREAM);
    if (error == 0) continue;
    const std::string text = absl::StrCat("cannot reach ", socket.string(), ": ", strerror(error));
    for (const Process& kubelet : machine.Processes("kubelet")) {
      const fs::path its_dir = kubelet.Flag("--root-dir").value_or(kDefaultKubeletDir);
      if (dir == plugins || its_dir / "" == kubelet_dir / "") continue;
      return Fail(text, absl::StrCat("give the kubelet's directory, ", Quote(its_dir.string()),
                                     ", as --kubelet-dir, or as the chart's host.kubeletDir"));
    }
    return Fail(text, "start the kubelet");
  }
  return Ok("its device plugin and pod resources sockets answer");
}

Findings CheckPlugin(const Resources& resources, const std::vector<std::string>& sockets) {
  Findings findings;
  for (const auto& [name, resource] : resources) {
    if (!name.ends_with(kOurResource)) continue;
    const std::string prefix = name.substr(0, name.size() - kOurResource.size()) + "_";
    if (std::ranges::any_of(sockets, [&](const auto& each) { return each.starts_with(prefix); }))
      findings.push_back(Ok(absl::StrCat("it offers ", resource.devices, " of ", name)));
  }
  if (findings.empty()) return {Fail("gpuslice-plugin isn't registered", kPluginLog)};
  return findings;
}

Findings CheckRivals(const Resources& resources, const std::vector<std::string>& sockets,
                     bool takes_every_gpu) {
  std::vector<std::string> signs;
  bool running = false;
  for (const std::string& socket : sockets) {
    const bool ours = std::ranges::any_of(resources, [&](const auto& resource) {
      const std::string& name = resource.first;
      return name.ends_with(kOurResource) &&
             socket.starts_with(name.substr(0, name.find('/')) + "_");
    });
    if (ours || socket.starts_with("gpuslice") || !SellsGpus(socket)) continue;
    running = true;
    signs.push_back(Quote(socket) + " answers");
  }
  for (const auto& [name, resource] : resources) {
    if (name.ends_with(kOurResource) || !SellsGpus(name)) continue;
    if (resource.devices == 0 && resource.pods.empty()) continue;
    signs.push_back(absl::StrCat("the kubelet lists ", resource.devices, " of ", Quote(name),
                                 ", held by ", resource.pods.size(), " pods"));
  }
  if (signs.empty()) return {Ok("no other plugin offers GPUs")};
  const std::string text = "another plugin offers GPUs: " + absl::StrJoin(signs, "; ");
  if (!running) {
    return {Warn(text,
                 "if it still runs, take it off this node; if not, end its pods, and the kubelet "
                 "forgets it in 5 minutes")};
  }
  if (!takes_every_gpu) return {Warn(text, "make sure that it has none of the agent's GPUs")};
  return {Fail(text,
               "it sells the same memory again, so take it off this node; with the GPU Operator, "
               "label the node nvidia.com/gpu.deploy.device-plugin=false")};
}

KubeletFindings AllSkipped(const Finding& why) {
  const Finding skipped = Skip("it needs the kubelet's directory");
  return {false, {why}, {skipped}, {skipped}};
}

}  // namespace

KubeletFindings CheckKubelet(const Machine& machine, const fs::path& kubelet_dir,
                             bool takes_every_gpu) {
  const fs::path plugins =
      DevicePluginDir(kubelet_dir, [&](const fs::path& path) { return machine.Mounted(path); });
  if (ConnectError(plugins / "kubelet.sock", SOCK_STREAM) == EACCES)
    return AllSkipped(Skip("this user may not reach the kubelet", "run this as root"));
  if (!machine.Has(plugins)) {
    if (machine.in_pod()) {
      KubeletFindings findings = AllSkipped(
          Skip("this container doesn't see the kubelet", "run this in the plugin's: -c plugin"));
      findings.is_node = true;
      return findings;
    }
    if (machine.Processes("kubelet").empty())
      return AllSkipped(Skip("there is none, and 'gpuslice run' needs none"));
    return AllSkipped(Warn(absl::StrCat("a kubelet runs, but there is no ", plugins.string()),
                           "if it is in a container, as with kind, run this there"));
  }

  KubeletFindings findings{true, {CheckSockets(machine, plugins, kubelet_dir)}};
  std::vector<std::string> sockets = LiveSockets(machine, plugins);
  const absl::StatusOr<Resources> resources =
      ReadCheckpoint(plugins / "kubelet_internal_checkpoint");
  if (resources.ok()) {
    findings.plugin = CheckPlugin(*resources, sockets);
  } else {
    findings.kubelet.push_back(
        Fail(Message(resources.status()),
             "no pod gets a slice until the plugin can read it; if it is damaged, drain the node, "
             "delete it and restart the kubelet"));
    findings.plugin = {Skip("it needs the kubelet's checkpoint")};
  }
  // A DRA driver registers in a directory of its own.
  for (const std::string& socket :
       LiveSockets(machine, machine.Mounted(kubelet_dir / "plugins_registry"))) {
    if (socket.starts_with(kDraSocketPrefix)) findings.plugin = {Ok("it serves as a DRA driver")};
  }
  for (std::string& socket : LiveSockets(machine, machine.File(kubelet_dir / "plugins_registry"))) {
    if (socket.starts_with("gpu.nvidia.com")) sockets.push_back(std::move(socket));
  }
  findings.rivals = CheckRivals(resources.value_or(Resources()), sockets, takes_every_gpu);
  if (!resources.ok() && findings.rivals[0].verdict == Finding::Verdict::kOk)
    findings.rivals = findings.plugin;
  return findings;
}

}  // namespace gpuslice::cli
