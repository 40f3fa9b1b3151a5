#include "agent/startup.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "absl/strings/str_cat.h"

namespace gpuslice {

absl::StatusOr<fs::path> StateDirFrom(const std::string& flag) {
  if (flag.empty()) return absl::InvalidArgumentError("--state-dir is empty; give a directory");
  return fs::absolute(flag).lexically_normal();
}

absl::StatusOr<UniqueFd> OpenStateDir(const fs::path& path) {
  const absl::Status made = Exists(path) ? absl::OkStatus() : MakeDirectory(path, 0755);
  UniqueFd directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (made.ok() && directory.valid() && access(path.c_str(), W_OK) == 0) return directory;
  const absl::Status why = made.ok() ? FileError("use the state directory", path) : made;
  return absl::Status(why.code(), absl::StrCat(why.message(), "; choose another with --state-dir"));
}

void RaiseFileLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace gpuslice
