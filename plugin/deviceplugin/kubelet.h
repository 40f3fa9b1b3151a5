#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files.h"
#include "plugin/deviceplugin/grant.h"

namespace gpuslice::plugin {

// A pod in the pod resources API, which has neither UIDs nor plain init containers.
struct ListedPod {
  std::string name_space;
  std::string name;
  std::map<std::string, Tokens> containers;

  auto operator<=>(const ListedPod&) const = default;  // NOLINT(modernize-use-nullptr)
};

// What the kubelet can be asked. Thread-safe.
class Kubelet {
 public:
  virtual ~Kubelet() = default;

  // Reads the checkpoint. It is written after every Allocate call and every device list, and keeps
  // the grants of ended pods until then.
  virtual absl::StatusOr<std::vector<Grant>> Grants() = 0;

  // Returns the active pods, sorted; none for a moment after a restart. The call also makes the
  // kubelet forget the grants of ended pods, once it is sure which those are.
  virtual absl::StatusOr<std::vector<ListedPod>> ListPods() = 0;
};

std::unique_ptr<Kubelet> ConnectToKubelet(const fs::path& kubelet_dir, const std::string& domain);

}  // namespace gpuslice::plugin
