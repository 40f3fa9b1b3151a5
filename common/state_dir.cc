#include "common/state_dir.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/lookup.h"

namespace gpuslice {

absl::StatusOr<fs::path> StateDirFrom(const std::string& flag) {
  if (flag.empty()) return absl::InvalidArgumentError("--state-dir is empty; give a directory");
  std::error_code error;
  const fs::path path = fs::absolute(flag, error);
  if (error) return FileError("find the working directory for", flag, error);
  return path.lexically_normal();
}

absl::StatusOr<UniqueFd> OpenStateDir(const fs::path& path) {
  const absl::StatusOr<bool> there = IsThere(path);
  const absl::Status made = there.value_or(true) ? there.status() : MakeDirectory(path, 0755);
  UniqueFd directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (made.ok() && directory.valid() && access(path.c_str(), W_OK) == 0) return directory;
  const absl::Status why = made.ok() ? FileError("use the state directory", path) : made;
  return absl::Status(why.code(), absl::StrCat(why.message(), "; choose another with --state-dir"));
}

void RaiseFileLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  // Once a process has threads, the kernel stalls it for milliseconds whenever its table of fds
  // grows.
  constexpr rlim_t kTableSize = 1 << 16;
  const auto last = static_cast<int>(std::min(limit.rlim_max, kTableSize) - 1);
  const UniqueFd grown(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, last));
}

}  // namespace gpuslice
