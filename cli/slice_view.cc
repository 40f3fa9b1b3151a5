#include "cli/slice_view.h"

#include <unistd.h>

#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/layout.h"
#include "common/driver_files.h"
#include "common/lookup.h"
#include "common/status_macros.h"

namespace gpuslice::cli {
namespace {

constexpr char kLibraryPath[] = "LD_LIBRARY_PATH";
constexpr char kVisibleDevices[] = "CUDA_VISIBLE_DEVICES";

// An agent in a container names the driver by a path of its own.
absl::StatusOr<fs::path> DriverFile(const fs::path& agents, const char* name) {
  ASSIGN_OR_RETURN(const bool same_here, IsThere(agents));
  if (same_here) return agents;
  ASSIGN_OR_RETURN(const std::optional<fs::path> ours, FindDriverLibrary("/", name));
  return ours.value_or(agents);
}

using Links = std::map<fs::path, fs::path>;

// Returns each link's path in the view, and its target.
absl::StatusOr<Links> PlanLinks(const fs::path& slice_dir, const v1::Status& status,
                                const v1::Slice& slice) {
  const fs::path shim = InstalledLibraryDir(layout::kInstalledShim);
  const fs::path beside = layout::kBesideShim;
  const fs::path driver = beside / layout::kDriverDir;
  Links links = {{layout::kCuda, shim / layout::kCuda},
                 {"libcuda.so", shim / layout::kCuda},
                 {layout::kNvml, shim / layout::kNvml},
                 {"libnvidia-ml.so", shim / layout::kNvml},
                 {beside / layout::kSliceDir, slice_dir}};
  ASSIGN_OR_RETURN(links[driver / layout::kRealCuda],
                   DriverFile(status.cuda_library(), layout::kCuda));
  ASSIGN_OR_RETURN(links[driver / layout::kRealNvml],
                   DriverFile(status.nvml_library(), layout::kNvml));
  const fs::path library = shim.parent_path().parent_path() / "libgpuslice.so.0";
  ASSIGN_OR_RETURN(const bool has_library, IsThere(library));
  if (has_library) links[library.filename()] = library;
  if (!status.simulated()) return links;

  const fs::path sim = fs::path(status.cuda_library()).parent_path();
  links[driver / layout::kSimMachineDir] = sim / layout::kSimMachineDir;
  auto add_device = [&](const fs::path& node) {
    links[driver / layout::kSimDevDir / node] = sim / layout::kSimDevDir / node;
  };
  for (const v1::Gpu& gpu : status.gpus()) {
    for (const v1::Share& share : slice.shares()) {
      if (share.gpu_uuid() == gpu.uuid()) add_device(absl::StrCat("nvidia", gpu.minor()));
    }
  }
  if (slice.has_imex_channel())
    add_device(absl::StrCat(layout::kImexDir, "/channel", slice.imex_channel()));
  return links;
}

}  // namespace

absl::Status LeaveEnclosingSlices() {
  const char* path = getenv(kLibraryPath);
  if (path == nullptr) return UnmountEnclosingView();
  std::vector<std::string> directories = absl::StrSplit(path, ':');
  std::erase_if(directories, [](const std::string& directory) {
    std::error_code ignored;
    return fs::is_symlink(fs::path(directory) / layout::kBesideShim / layout::kSliceDir, ignored);
  });
  setenv(kLibraryPath, absl::StrJoin(directories, ":").c_str(), 1);
  return UnmountEnclosingView();
}

absl::StatusOr<View> MakeView(const fs::path& state_dir, const v1::Status& status,
                              const v1::Slice& slice) {
  const fs::path slice_dir = state_dir / layout::kSlicesDir / slice.spec().id();
  const fs::path view = slice_dir / "lib";
  if (view.native().find_first_of(":;$") != std::string::npos) {
    return absl::InvalidArgumentError(
        absl::StrCat("the loader can't search ", state_dir.string(),
                     "; choose a --state-dir with no ':', ';' or '$'"));
  }
  ASSIGN_OR_RETURN(const Links links, PlanLinks(slice_dir, status, slice));
  for (const auto& [name, target] : links) {
    // The loader would pass over a broken link, and give the command the whole GPU.
    if (access(target.c_str(), R_OK) != 0) return FileError("start the command without", target);
    fs::path directory = view;
    RETURN_IF_ERROR(MakeDirectory(directory, 0755));
    for (const fs::path& part : name.parent_path())
      RETURN_IF_ERROR(MakeDirectory(directory /= part, 0755));
    if (symlink(target.c_str(), (view / name).c_str()) != 0)
      return FileError("make the link", view / name);
  }
  return View{view, links};
}

std::vector<std::string> EnvironmentFor(const View& view, int gpus) {
  const char* path = getenv(kLibraryPath);
  std::map<std::string, std::string> changes = {{kLibraryPath, view.dir}};
  if (path != nullptr && *path != '\0') absl::StrAppend(&changes[kLibraryPath], ":", path);
  // The caller's setting is about the machine's GPUs. The slice's are numbered from 0.
  for (int gpu = 0; gpu < gpus && getenv(kVisibleDevices) != nullptr; ++gpu)
    absl::StrAppend(&changes[kVisibleDevices], gpu > 0 ? "," : "", gpu);
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!changes.contains(std::string(*entry, strcspn(*entry, "="))))
      environment.emplace_back(*entry);
  }
  for (const auto& [name, value] : changes) environment.push_back(absl::StrCat(name, "=", value));
  return environment;
}

}  // namespace gpuslice::cli
