#pragma once

#include <span>
#include <string>

#include "plugin/kube/json_text.h"
#include "protos/agent.pb.h"

// What the scheduler is told about the node's GPUs.
namespace gpuslice::plugin {

inline constexpr char kResourceApi[] = "/apis/resource.k8s.io/v1";

// A device's name is its GPU's UUID in lower case.
std::string DeviceName(const std::string& gpu_uuid);
std::string GpuUuidOf(const std::string& device_name);

struct DeviceOptions {
  std::string domain;
  bool spread = false;
  // The scheduler of Kubernetes 1.34 also checks a request's n-th device against the n-th in the
  // list, and crashes if there is none. It is given placeholders, which the DeviceClass excludes.
  bool placeholders = false;
};

// Adds the memory of these claims to their GPUs' capacity. The scheduler has booked it, but they
// can't use it yet, and mustn't keep other pods out.
void OfferAgain(std::span<const v1::SliceSpec> claims, v1::Status& status);

// Returns a ResourceSlice's devices. The scheduler takes the first that fits.
Json PlanDevices(const v1::Status& status, const DeviceOptions& options);

}  // namespace gpuslice::plugin
