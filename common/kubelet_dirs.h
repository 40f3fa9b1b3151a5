#pragma once

#include <functional>

#include "common/files.h"

namespace gpuslice {

inline constexpr char kDefaultKubeletDir[] = "/var/lib/kubelet";
inline constexpr char kDraSocketPrefix[] = "gpuslice_";  // Of ours, in plugins_registry/.

// Returns the directory with the kubelet's registration socket and the plugins' sockets. A stock
// kubelet keeps it in the default place whatever its --root-dir. `locate` says where this process
// finds a path of the node.
template <typename Locate = std::identity>
fs::path DevicePluginDir(const fs::path& kubelet_dir, Locate locate = {}) {
  const fs::path own = locate(kubelet_dir / "device-plugins");
  std::error_code ignored;
  return fs::is_directory(own, ignored)
             ? own
             : fs::path(locate(fs::path(kDefaultKubeletDir) / "device-plugins"));
}

}  // namespace gpuslice
