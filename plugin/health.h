#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

struct mg_context;

namespace gpuslice::plugin {

// Serves /healthz, which always succeeds, and /readyz, which gives the reason if it doesn't.
class HealthServer {
 public:
  using Check = std::function<absl::Status()>;

  // `address` is HOST:PORT, or :PORT for every interface.
  static absl::StatusOr<std::unique_ptr<HealthServer>> Start(const std::string& address,
                                                             Check ready);
  HealthServer(const HealthServer&) = delete;
  HealthServer& operator=(const HealthServer&) = delete;
  ~HealthServer();

 private:
  explicit HealthServer(Check ready) : ready_(std::move(ready)) {}

  const Check ready_;
  mg_context* context_ = nullptr;
};

}  // namespace gpuslice::plugin
