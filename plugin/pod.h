#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/time/time.h"

namespace gpuslice::plugin {

struct Controller {
  std::string kind;  // With its API group, as in "apps/ReplicaSet". Empty if there is none.
  std::string name;
  std::string uid;

  bool operator==(const Controller&) const = default;
};

struct Pod {
  std::string uid;  // The API server's. For a static pod, the kubelet has another.
  std::string name_space;
  std::string name;
  std::map<std::string, std::string> annotations;
  std::set<std::string> containers;  // Of every kind.
  // The init containers that aren't sidecars: each ends before the next container starts.
  std::set<std::string> plain_init;
  Controller controller;
  bool pinned = false;  // Its creator chose the node, and not the scheduler.
  bool ending = false;  // It is being deleted, or has finished.

  bool operator==(const Pod&) const = default;
};

// The node's pods, as the API server knows them. Thread-safe.
class PodSource {
 public:
  virtual ~PodSource() = default;

  // Returns the pod that the kubelet knows by `uid`, waiting up to `patience` for it to appear.
  virtual std::optional<Pod> Find(const std::string& uid, absl::Duration patience) = 0;
};

}  // namespace gpuslice::plugin
