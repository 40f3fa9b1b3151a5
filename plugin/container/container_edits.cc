#include "plugin/container/container_edits.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "base/layout.h"
#include "common/driver_files.h"
#include "common/lookup.h"
#include "common/status_macros.h"
#include "loader/copies.h"

namespace gpuslice::plugin {
namespace {

// The parts of the driver that CUDA programs load, by the names they use; a name that ends in a
// dot takes the driver's version. OpenCL and graphics are left out: they don't pass the shim.
constexpr std::array kCompanions = {
    "libcudadebugger.so.1",   "libnvcuvid.so.1",
    "libnvidia-cfg.so.1",     "libnvidia-encode.so.1",
    "libnvidia-gpucomp.so.",  "libnvidia-nvvm.so.4",
    "libnvidia-nvvm70.so.4",  "libnvidia-opticalflow.so.1",
    "libnvidia-pkcs11.so.",   "libnvidia-pkcs11-openssl3.so.",
    "libnvidia-tileiras.so.", "libnvidia-ptxjitcompiler.so.1",
};

fs::path DriverDir() { return fs::path(layout::kContainerDir) / layout::kDriverDir; }

// What the plugin may not see is not there for it. Any other failure to look may pass.
template <typename Answer>
absl::StatusOr<Answer> IfVisible(const absl::StatusOr<Answer>& answer) {
  if (absl::IsPermissionDenied(answer.status())) return Answer();
  return answer.ok() ? answer : absl::UnavailableError(answer.status().message());
}

void AddLibrary(ContainerEdits& edits, const fs::path& host, const std::string& name) {
  for (const char* dir : loader::kDefaultDirs) edits.mounts.push_back({host, fs::path(dir) / name});
  edits.hook.push_back(fs::path(loader::kDefaultDirs[0]) / name);
}

// Returns the device nodes that are the slice's own, relative to /dev.
absl::StatusOr<std::vector<std::string>> NodesOf(const v1::Status& status, const v1::Slice& slice) {
  std::vector<std::string> nodes;
  for (const v1::Share& share : slice.shares()) {
    const auto gpu = std::ranges::find(status.gpus(), share.gpu_uuid(), &v1::Gpu::uuid);
    if (gpu == status.gpus().end()) {
      return absl::UnavailableError(absl::StrCat("the agent has lost ", share.gpu_uuid()));
    }
    nodes.push_back(absl::StrCat("nvidia", gpu->minor()));
  }
  if (slice.has_imex_channel()) {
    nodes.push_back(absl::StrCat(layout::kImexDir, "/channel", slice.imex_channel()));
  }
  return nodes;
}

void AddSimulatedDriver(ContainerEdits& edits, const HostPaths& paths, const v1::Status& status,
                        const std::vector<std::string>& nodes) {
  const fs::path sim = paths.state_dir / layout::kSimDir;
  edits.mounts.push_back({status.cuda_library(), DriverDir() / layout::kRealCuda});
  edits.mounts.push_back({status.nvml_library(), DriverDir() / layout::kRealNvml});
  edits.mounts.push_back(
      {sim / layout::kSimMachineDir, DriverDir() / layout::kSimMachineDir, /*writable=*/true});
  for (const std::string& node : nodes) {
    edits.mounts.push_back(
        {sim / layout::kSimDevDir / node, DriverDir() / layout::kSimDevDir / node});
  }
}

absl::Status AddDriverFiles(ContainerEdits& edits, const HostPaths& paths,
                            const std::string& version) {
  const fs::path root = paths.host_root / paths.driver_root.relative_path();
  auto on_host = [&](const fs::path& found) {
    return paths.driver_root / found.lexically_relative(root);
  };
  for (const auto& [name, real] :
       {std::pair(layout::kCuda, layout::kRealCuda), std::pair(layout::kNvml, layout::kRealNvml)}) {
    ASSIGN_OR_RETURN(const auto found, IfVisible(FindDriverLibrary(root, name)));
    if (!found) {
      return absl::NotFoundError(absl::StrCat("the node has no ", name, " under ",
                                              paths.driver_root.string(),
                                              "; set the driver root to where the driver is"));
    }
    edits.mounts.push_back({on_host(*found), DriverDir() / real});
  }
  for (std::string name : kCompanions) {
    if (name.ends_with('.')) name += version;
    ASSIGN_OR_RETURN(const auto found, IfVisible(FindDriverLibrary(root, name)));
    if (found) AddLibrary(edits, on_host(*found), name);
  }
  ASSIGN_OR_RETURN(const auto smi, IfVisible(FindDriverProgram(root, "nvidia-smi")));
  if (smi) edits.mounts.push_back({on_host(*smi), "/usr/bin/nvidia-smi"});
  return absl::OkStatus();
}

absl::Status AddDeviceNodes(ContainerEdits& edits, const HostPaths& paths,
                            std::vector<std::string> nodes) {
  // A driver that runs in a container makes its nodes under its own root.
  auto add = [&](const std::string& node) -> absl::StatusOr<bool> {
    for (const fs::path& host : {"/dev" / fs::path(node), paths.driver_root / "dev" / node}) {
      ASSIGN_OR_RETURN(const bool there,
                       IfVisible(IsThere(paths.host_root / host.relative_path())));
      if (!there) continue;
      edits.device_nodes.push_back({host, "/dev" / fs::path(node)});
      return true;
    }
    return false;
  };
  nodes.insert(nodes.end(), {"nvidiactl", "nvidia-uvm"});
  for (const std::string& node : nodes) {
    ASSIGN_OR_RETURN(const bool added, add(node));
    if (added) continue;
    return absl::NotFoundError(absl::StrCat(
        "the node has no /dev/", node, "; load the driver's modules, as nvidia-modprobe does"));
  }
  return add("nvidia-uvm-tools").status();
}

}  // namespace

absl::StatusOr<ContainerEdits> PlanContainerEdits(const HostPaths& paths, const ShimStore& shims,
                                                  const v1::Status& status,
                                                  const v1::Slice& slice) {
  const fs::path slice_dir = paths.state_dir / layout::kSlicesDir / slice.spec().id();
  const fs::path socket = slice_dir / layout::kSliceSocket;
  ASSIGN_OR_RETURN(const bool has_socket, IfVisible(IsThere(socket)));
  if (!has_socket) {
    return absl::NotFoundError(absl::StrCat("the slice's socket ", socket.string(), " is missing"));
  }
  ContainerEdits edits;
  // Keeps NVIDIA's runtime, where it is the default, from adding GPUs and an unlimited driver.
  edits.env = {"NVIDIA_VISIBLE_DEVICES=void"};
  edits.hook = {shims.dir() / kLdCacheHook, status.driver_version()};
  edits.mounts.push_back({slice_dir, fs::path(layout::kContainerDir) / layout::kSliceDir});
  for (const char* name : {layout::kCuda, layout::kNvml, kClientLibrary}) {
    if (!shims.Has(name)) continue;
    AddLibrary(edits, shims.dir() / name, name);
    AddLibrary(edits, shims.dir() / name, fs::path(name).stem());  // The linker's name.
  }

  ASSIGN_OR_RETURN(const std::vector<std::string> nodes, NodesOf(status, slice));
  if (status.simulated()) {
    AddSimulatedDriver(edits, paths, status, nodes);
  } else {
    RETURN_IF_ERROR(AddDriverFiles(edits, paths, status.driver_version()));
    RETURN_IF_ERROR(AddDeviceNodes(edits, paths, nodes));
  }
  return edits;
}

}  // namespace gpuslice::plugin
