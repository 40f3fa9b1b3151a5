#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "base/mutex.h"
#include "plugin/dra/devices.h"
#include "plugin/kube/watch.h"

namespace gpuslice::plugin {

// Keeps the node's ResourceSlice up to date. Each method is for one thread of its own.
class Publisher {
 public:
  Publisher(ApiServer& api, std::string node_name, DeviceOptions options);

  // Writes it if it differs from the last, or has been deleted. FAILED_PRECONDITION means that the
  // cluster would give each claim a whole GPU, and then nothing is published.
  absl::Status Publish(v1::Status status, const std::stop_token& stop);

  // Counts that one slice as having at least `size`, until the next call.
  void ExpectSize(const std::string& slice_id, Bytes size);

  // Calls `on_loss` when it has been deleted, as it is by a kubelet that starts.
  absl::Status Follow(const std::stop_token& stop, const std::function<void()>& on_loss);

 private:
  absl::Status LearnCluster(const std::stop_token& stop);
  absl::Status CheckFeatureGate(const Json& slice, const std::stop_token& stop);

  ApiServer& api_;
  const std::string node_name_;
  DeviceOptions options_;
  const std::string name_;
  const std::string path_;
  Watch watch_;
  std::string node_uid_;
  std::optional<Json> published_;  // Its devices. If unset, nothing is known about the cluster.
  std::atomic<bool> lost_ = false;
  Mutex mutex_;
  std::pair<std::string, Bytes> expected_ GPUSLICE_GUARDED_BY(mutex_);
};

}  // namespace gpuslice::plugin
