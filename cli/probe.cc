#include "cli/probe.h"

#include <sys/socket.h>

#include <algorithm>

#include "common/layout.h"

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
