#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include "base/mutex.h"
#include "plugin/dra/devices.h"
#include "plugin/kube/watch.h"

namespace gpuslice::plugin {

// Keeps the node's ResourceSlice up to date. Thread-safe, but only one thread may call Follow.
class Publisher {
 public:
  using ReadStatus = std::function<absl::StatusOr<v1::Status>()>;

  Publisher(ApiServer& api, std::string node_name, DeviceOptions options, ReadStatus read_status);

  // Writes it if it differs from the last, or has been deleted. FAILED_PRECONDITION means that the
  // cluster would give each claim a whole GPU, and then nothing is published.
  absl::Status Publish(const std::stop_token& stop);

  // Calls `on_loss` when it has been deleted, as it is by a kubelet that starts.
  absl::Status Follow(const std::stop_token& stop, const std::function<void()>& on_loss);

 private:
  absl::Status LearnCluster(const std::stop_token& stop) GPUSLICE_REQUIRES(mutex_);
  absl::Status CheckFeatureGate(const Json& slice, const std::stop_token& stop);

  ApiServer& api_;
  const std::string node_name_;
  const ReadStatus read_status_;
  const std::string name_;
  const std::string path_;
  Watch watch_;
  std::atomic<bool> lost_ = false;
  // Held from the reading of a status to its publication, so that no older one is published later.
  Mutex mutex_;
  DeviceOptions options_ GPUSLICE_GUARDED_BY(mutex_);
  std::string node_uid_ GPUSLICE_GUARDED_BY(mutex_);
  // Its devices. If unset, nothing is known about the cluster.
  std::optional<Json> published_ GPUSLICE_GUARDED_BY(mutex_);
};

}  // namespace gpuslice::plugin
