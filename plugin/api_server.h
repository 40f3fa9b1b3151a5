#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gpuslice::plugin {

// The Kubernetes API server. An error is UNAVAILABLE if trying again may help. Thread-safe.
class ApiServer {
 public:
  using LineHandler = std::function<absl::Status(std::string_view)>;

  virtual ~ApiServer() = default;

  // Passes on each line of the answer as it arrives, until `on_line` returns an error.
  virtual absl::Status Get(const std::string& path, const std::stop_token& stop,
                           const LineHandler& on_line) = 0;
  virtual absl::Status Post(const std::string& path, const std::string& json,
                            const std::stop_token& stop) = 0;
};

// Uses the address and the service account that Kubernetes gives a pod. Call it before the first
// thread starts.
absl::StatusOr<std::unique_ptr<ApiServer>> ConnectInCluster();

}  // namespace gpuslice::plugin
