#pragma once

#include <cstdint>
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

// How a pod uses one ResourceClaim.
struct ClaimUse {
  std::string container;  // The first that has it; empty if none has.
  bool in_parts = false;  // A container names one of its requests.
  std::set<std::string> containers;

  bool operator==(const ClaimUse&) const = default;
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
  bool finished = false;

  int32_t priority = 0;
  std::string priority_class;
  std::string runtime_class;
  bool may_preempt = true;
  absl::Time created = absl::UnixEpoch();
  std::map<std::string, std::string> labels;
  std::map<std::string, int64_t> requests;  // In GiB, by container; only of those that ask.
  bool has_deadline = false;
  bool mirror = false;  // It stands for a static pod, which the API server can't end.

  bool preempted = false;         // By the scheduler.
  std::set<std::string> started;  // The containers that run or have run.
  // By container: the kubelet's message, where it couldn't prepare one.
  std::map<std::string, std::string> start_errors;
  std::map<std::string, ClaimUse> claims;  // By the ResourceClaim's name.

  bool operator==(const Pod&) const = default;
};

using Pods = std::map<std::string, Pod>;  // By the UID that the kubelet uses.

// The node's pods, as the API server knows them. Thread-safe.
class PodSource {
 public:
  virtual ~PodSource() = default;

  // Returns the pod that the kubelet knows by `uid`, waiting up to `patience` for it to appear.
  virtual std::optional<Pod> Find(const std::string& uid, absl::Duration patience) = 0;

  // Returns nullopt until the API server has listed them.
  virtual std::optional<Pods> All() = 0;
};

}  // namespace gpuslice::plugin
