#pragma once

#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "plugin/api_server.h"
#include "plugin/pod.h"

// What an eviction asks of the API server.
namespace gpuslice::plugin {

// Returns how much of `resource` the scheduler believes the node to have.
absl::StatusOr<int> ReadAllocatable(ApiServer& api, const std::string& node_name,
                                    const std::string& resource, const std::stop_token& stop);

// Returns OK only if evicting `pod` is sure to bring a new one that may go to another node.
absl::Status CheckReplaceable(ApiServer& api, const Pod& pod, const std::stop_token& stop);

// Respects disruption budgets, and never hits a later pod of the same name.
absl::Status Evict(ApiServer& api, const Pod& pod, bool dry_run, const std::stop_token& stop);

}  // namespace gpuslice::plugin
