#include "cli/probe.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/layout.h"
#include "common/unique_fd.h"

namespace gpuslice::cli {

std::vector<fs::path> List(const fs::path& directory) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(*entry);
  }
  std::ranges::sort(entries);
  return entries;
}

int ConnectError(const fs::path& socket_path, int type) {
  // Under a root the path can be too long for an address; the file's own name in /proc never is.
  const UniqueFd file(open(socket_path.c_str(), O_PATH | O_CLOEXEC));
  if (!file.valid()) return errno;
  sockaddr_un address{.sun_family = AF_UNIX};
  absl::StrCat("/proc/self/fd/", file.get()).copy(address.sun_path, sizeof(address.sun_path) - 1);
  const UniqueFd probe(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0)
    return 0;
  return errno == EAGAIN ? 0 : errno;
}

bool KeeperListens(const fs::path& state_dir) {
  return ConnectError(state_dir / layout::kKeeperSocket, SOCK_SEQPACKET) == 0;
}

int CountGpus(const fs::path& dev_dir) {
  return static_cast<int>(std::ranges::count_if(List(dev_dir), [](const fs::path& node) {
    constexpr std::string_view kPrefix = "nvidia";
    const std::string name = node.filename();
    return name.starts_with(kPrefix) && name != kPrefix &&
           name.find_first_not_of("0123456789", kPrefix.size()) == std::string::npos;
  }));
}

}  // namespace gpuslice::cli
