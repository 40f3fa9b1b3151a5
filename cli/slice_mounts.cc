#include "cli/slice_mounts.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#include "absl/strings/str_cat.h"
#include "base/layout.h"
#include "base/unique_fd.h"
#include "common/lookup.h"
#include "common/status_macros.h"
#include "loader/copies.h"

namespace gpuslice::cli {
namespace {

// In layout::kContainerDir. The first has what the covers or a change of user would put out of
// reach, and the second a link to each covered file.
constexpr char kMountsDir[] = "mounts";
constexpr char kCoversDir[] = "covers";

// The host's later mounts still appear in it, and its own stay there.
absl::Status EnterOwnNamespace() {
  if (unshare(CLONE_NEWNS) == 0 && mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0)
    return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot make a mount namespace");
}

absl::Status MakeLink(const fs::path& target, const fs::path& link) {
  RETURN_IF_ERROR(MakeDirectory(link.parent_path(), 0755));
  return symlink(target.c_str(), link.c_str()) == 0 ? absl::OkStatus()
                                                    : FileError("make the link", link);
}

absl::Status MountAt(const fs::path& source, const fs::path& point, bool directory) {
  RETURN_IF_ERROR(MakeDirectory(directory ? point : point.parent_path(), 0755));
  if (!directory) const UniqueFd made(open(point.c_str(), O_CREAT | O_WRONLY | O_CLOEXEC, 0644));
  return loader::BindReadOnly(source, point) ? absl::OkStatus() : FileError("mount", source);
}

// Fills `dir` with what the shim expects to find in layout::kContainerDir.
absl::Status FillContainerDir(const View& view, const fs::path& dir) {
  for (const auto& [name, target] : view.links) {
    if (*name.begin() != layout::kBesideShim) continue;
    const fs::path link = dir / name.lexically_relative(layout::kBesideShim);
    const bool is_slice = name.filename() == layout::kSliceDir;
    if (is_slice || name.extension() == ".so") {
      const fs::path point = dir / kMountsDir / name.filename();
      RETURN_IF_ERROR(MountAt(target, point, is_slice));
      RETURN_IF_ERROR(MakeLink(point.lexically_relative(link.parent_path()), link));
    } else {
      RETURN_IF_ERROR(MakeLink(target, link));
    }
  }
  return absl::OkStatus();
}

std::map<fs::path, fs::path> PlanCovers(const View& view) {
  const fs::path driver = fs::path(layout::kBesideShim) / layout::kDriverDir;
  std::vector<loader::Copy> copies;
  std::vector<fs::path> stand_ins;
  for (const auto& [name, real] :
       {std::pair(layout::kCuda, layout::kRealCuda), std::pair(layout::kNvml, layout::kRealNvml)}) {
    stand_ins.push_back(view.dir / fs::path(name).stem());
    copies.push_back({view.links.at(driver / real), stand_ins.back()});
  }
  const char* library_path = getenv("LD_LIBRARY_PATH");
  std::ranges::move(loader::FindCopies(stand_ins, library_path != nullptr ? library_path : ""),
                    std::back_inserter(copies));
  std::map<fs::path, fs::path> covers;
  for (const auto& [path, library] : copies) {
    std::error_code error;
    if (const fs::path file = fs::canonical(path, error); !error)
      covers[file] = view.links.at(library.filename());
  }
  return covers;
}

}  // namespace

absl::Status MountView(const View& view) {
  const std::map<fs::path, fs::path> covers = PlanCovers(view);
  const fs::path dir = view.dir / layout::kBesideShim;
  RETURN_IF_ERROR(EnterOwnNamespace());
  RETURN_IF_ERROR(MakeDirectory(layout::kContainerDir, 0755));
  if (mount("gpuslice", dir.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "mode=755") != 0)
    return FileError("mount", dir);
  if (absl::Status filled = FillContainerDir(view, dir); !filled.ok()) {
    umount2(dir.c_str(), MNT_DETACH);
    return filled;
  }
  if (mount(dir.c_str(), layout::kContainerDir, nullptr, MS_BIND | MS_REC, nullptr) != 0)
    return FileError("mount", layout::kContainerDir);
  for (int count = 0; const auto& [file, stand_in] : covers) {
    if (!loader::BindReadOnly(stand_in, file)) return FileError("mount the shim over", file);
    RETURN_IF_ERROR(
        MakeLink(file, fs::path(layout::kContainerDir) / kCoversDir / absl::StrCat(count++)));
  }
  return absl::OkStatus();
}

absl::Status UnmountEnclosingView() {
  ASSIGN_OR_RETURN(const std::vector<fs::path> covers,
                   ListDirectory(fs::path(layout::kContainerDir) / kCoversDir));
  if (covers.empty()) return absl::OkStatus();
  constexpr char kWhat[] = "only root can start a slice from inside one of root's";
  RETURN_IF_ERROR(Annotate(EnterOwnNamespace(), kWhat));
  for (const fs::path& cover : covers) {
    if (umount2(cover.c_str(), MNT_DETACH) != 0)
      return Annotate(FileError("unmount", cover), kWhat);
  }
  return umount2(layout::kContainerDir, MNT_DETACH) == 0
             ? absl::OkStatus()
             : FileError("unmount", layout::kContainerDir);
}

}  // namespace gpuslice::cli
