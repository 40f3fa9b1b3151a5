#include "mps/control_daemon.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>

#include <linux/mount.h>
#include <sys/syscall.h>
#include <algorithm>
#include <csignal>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/layout.h"
#include "common/driver_files.h"
#include "common/status_macros.h"

namespace gpuslice::mps {
namespace {

constexpr char kControl[] = "nvidia-cuda-mps-control";
constexpr absl::Duration kPatience = absl::Seconds(3);

template <typename Condition>
bool Await(Condition condition) {
  const absl::Time deadline = absl::Now() + kPatience;
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(2));
  }
  return true;
}

// The driver's own directories may also have another system's C library, so link to its files.
absl::Status LinkDriver(const fs::path& root, const fs::path& dir) {
  for (const std::string name :
       {kControl, "nvidia-cuda-mps-server", layout::kCuda, layout::kNvml}) {
    ASSIGN_OR_RETURN(const std::optional<fs::path> file, name.starts_with("lib")
                                                             ? FindDriverLibrary(root, name)
                                                             : FindDriverProgram(root, name));
    if (!file) return absl::NotFoundError(absl::StrCat("the node's driver has no ", name));
    if (symlink(file->c_str(), (dir / name).c_str()) != 0) return FileError("link to", *file);
  }
  return absl::OkStatus();
}

std::string Inherited(const char* variable) {
  const char* value = getenv(variable);
  return value != nullptr ? absl::StrCat(":", value) : "";
}

absl::StatusOr<pid_t> SpawnInOwnGroup(std::vector<std::string> words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, pointers[0], nullptr, &attributes, pointers.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot run " + words[0]);
  return pid;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ControlDaemon>> ControlDaemon::Start(
    const fs::path& dir, const std::string& gpu_uuids, const std::optional<fs::path>& driver_root) {
  std::unique_ptr<ControlDaemon> daemon(new ControlDaemon(dir));
  // A client comes by an fd of this directory, as any user.
  RETURN_IF_ERROR(MakeDirectory(daemon->pipes(), 0755));
  if (driver_root) RETURN_IF_ERROR(LinkDriver(*driver_root, dir));
  ASSIGN_OR_RETURN(
      daemon->pid_,
      SpawnInOwnGroup({"env", absl::StrCat("PATH=", dir.string(), Inherited("PATH")),
                       absl::StrCat("LD_LIBRARY_PATH=", dir.string(), Inherited("LD_LIBRARY_PATH")),
                       "CUDA_VISIBLE_DEVICES=" + gpu_uuids,
                       "CUDA_MPS_PIPE_DIRECTORY=" + daemon->pipes().string(),
                       "CUDA_MPS_LOG_DIRECTORY=" + dir.string(), kControl, "-f",
                       "-multiuser-server"}));
  std::error_code ignored;
  auto listens = [&] { return fs::is_socket(daemon->pipes() / "control", ignored); };
  if (Await([&] { return listens() || daemon->HasEnded(); }) && !daemon->HasEnded()) return daemon;
  return absl::UnavailableError(
      absl::StrCat(kControl, " didn't start; see the log of ", layout::kMpsProgram));
}

ControlDaemon::~ControlDaemon() {
  if (pid_ > 0) {
    // Its server is in its process group, and has no client by now.
    kill(-pid_, SIGTERM);
    if (!Await([&] { return HasEnded(); })) {
      kill(-pid_, SIGKILL);
      waitpid(pid_, nullptr, 0);
    }
  }
  std::error_code ignored;
  fs::remove_all(dir_, ignored);
}

absl::StatusOr<UniqueFd> ControlDaemon::OpenForClient(bool in_pod) const {
  const UniqueFd root(static_cast<int>(in_pod ? syscall(SYS_open_tree, AT_FDCWD, pipes().c_str(),
                                                        OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC)
                                              : open(pipes().c_str(), O_PATH | O_CLOEXEC)));
  if (!root.valid()) return FileError(in_pod ? "make a mount of" : "open", pipes());
  UniqueFd directory(openat(root.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (flock(directory.get(), LOCK_SH | LOCK_NB) != 0) return FileError("lock", pipes());
  return directory;
}

bool ControlDaemon::HasClients() const {
  const UniqueFd directory(open(pipes().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return flock(directory.get(), LOCK_EX | LOCK_NB) != 0;
}

bool ControlDaemon::HasEnded() {
  return ended_ = ended_ || waitpid(pid_, nullptr, WNOHANG) == pid_;
}

}  // namespace gpuslice::mps
