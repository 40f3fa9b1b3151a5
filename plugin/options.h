#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/layout.h"
#include "plugin/container/container_edits.h"

namespace gpuslice::plugin {

inline constexpr char kProgram[] = "gpuslice-plugin";

struct Options {
  std::string domain = "gpuslice.io";
  std::string node_name;
  std::map<std::string, std::string> node_selector;
  std::string mode = "deviceplugin";
  std::string placement = "binpack";
  bool unmark_nodes = false;
  bool keep_templates = false;
  std::string health_address;
  double max_factor = 2;
  bool burst = false;
  int evict_after_seconds = 120;
  fs::path kubelet_dir = "/var/lib/kubelet";
  fs::path cdi_dir = "/var/run/cdi";
  HostPaths paths{.state_dir = layout::kDefaultStateDir};
};

// Returns nullopt once it has shown the help or the version.
absl::StatusOr<std::optional<Options>> ParseOptions(int argc, char** argv);

}  // namespace gpuslice::plugin
