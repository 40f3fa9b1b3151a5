#include "plugin/dra/devices.h"

#include <algorithm>
#include <map>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"

namespace gpuslice::plugin {
namespace {

constexpr int kPlaceholders = 32;  // The most devices that a claim can have.
constexpr size_t kLongestAttribute = 64;

// What the scheduler may allocate to claims, including those that it has allocated already.
Bytes CapacityOf(const v1::Gpu& gpu, const v1::Status& status) {
  Bytes grown = 0;
  Bytes unclaimed = 0;
  for (const v1::Slice& slice : status.slices()) {
    if (std::ranges::count(slice.shares(), gpu.uuid(), &v1::Share::gpu_uuid) == 0) continue;
    const Bytes growth = std::max<Bytes>(slice.bytes() - slice.spec().bytes(), 0);
    grown += growth / slice.shares_size();
    // A force-deleted pod's claim ends before its processes do.
    if (slice.ending() || slice.spec().tenant().claim().empty())
      unclaimed += (slice.bytes() - growth) / slice.shares_size();
  }
  return gpu.capacity_bytes() - unclaimed - std::max(gpu.growth_reserve_bytes(), grown);
}

// Returns one number for all the GPUs that links of at least that type connect.
int64_t GroupOf(const v1::Gpu& start, const v1::Status& status, v1::LinkType least) {
  std::vector<const v1::Gpu*> group = {&start};
  for (size_t next = 0; next < group.size(); ++next) {
    for (const v1::PeerLink& link : group[next]->peers()) {
      const auto peer = std::ranges::find(status.gpus(), link.gpu_uuid(), &v1::Gpu::uuid);
      if (link.type() >= least && peer != status.gpus().end() &&
          std::ranges::count(group, &*peer) == 0)
        group.push_back(&*peer);
    }
  }
  return std::ranges::min(group, {}, &v1::Gpu::minor)->minor();
}

Json AttributesOf(const v1::Gpu& gpu, const v1::Status& status) {
  auto text = [](const std::string& value) {
    return Json{{"string", value.substr(0, kLongestAttribute)}};
  };
  Json attributes = {
      {"uuid", text(gpu.uuid())},
      {"model", text(gpu.name())},
      {"driverVersion", text(status.driver_version())},
      {"computeCapability",
       {{"version", absl::StrCat(gpu.compute_major(), ".", gpu.compute_minor(), ".0")}}},
      {"nvlinkGroup", {{"int", GroupOf(gpu, status, v1::LINK_TYPE_NVLINK)}}},
      {"peerGroup", {{"int", GroupOf(gpu, status, v1::LINK_TYPE_PCIE)}}}};
  if (gpu.has_numa_node()) attributes["numaNode"] = {{"int", gpu.numa_node()}};
  return attributes;
}

Json DeviceOf(const v1::Gpu& gpu, const v1::Status& status, const std::string& domain) {
  Json device = {{"name", DeviceName(gpu.uuid())},
                 {"allowMultipleAllocations", true},
                 {"attributes", AttributesOf(gpu, status)}};
  const bool draining = status.drain() != v1::DRAIN_OFF;
  const bool closed = draining || !gpu.fault().empty();
  if (closed) {
    device["taints"].push_back({{"key", domain + "/unavailable"},
                                {"value", draining ? "draining" : "unhealthy"},
                                {"effect", "NoSchedule"}});
  }
  // A cluster may ignore taints. The API server refuses a default that is over the capacity.
  Json& memory = device["capacity"]["memory"] = {{"value", "0"}};
  if (const Bytes capacity = CapacityOf(gpu, status); !closed && capacity >= 1_GiB) {
    memory = {
        {"value", absl::StrCat(RoundDown(capacity, kPage) / 1_MiB, "Mi")},
        {"requestPolicy", {{"default", "1Gi"}, {"validRange", {{"min", "2Mi"}, {"step", "2Mi"}}}}}};
  }
  return device;
}

}  // namespace

std::string DeviceName(const std::string& gpu_uuid) { return absl::AsciiStrToLower(gpu_uuid); }

std::string GpuUuidOf(const std::string& device_name) {
  return device_name.starts_with("gpu-") ? "GPU-" + device_name.substr(4) : device_name;
}

void OfferAgain(std::span<const v1::SliceSpec> claims, v1::Status& status) {
  for (v1::Gpu& gpu : *status.mutable_gpus()) {
    for (const v1::SliceSpec& claim : claims) {
      if (std::ranges::count(claim.gpu_uuids(), gpu.uuid()) > 0)
        gpu.set_capacity_bytes(gpu.capacity_bytes() + claim.bytes() / claim.gpu_uuids_size());
    }
  }
}

Json PlanDevices(const v1::Status& status, const DeviceOptions& options) {
  Json devices = Json::array();
  for (int i = 0; options.placeholders && i < kPlaceholders; ++i) {
    devices.push_back({{"name", absl::StrCat("placeholder-", i)},
                       {"allowMultipleAllocations", true},
                       {"capacity", {{"memory", {{"value", "1Pi"}}}}}});
  }
  std::vector<v1::Gpu> gpus(status.gpus().begin(), status.gpus().end());
  std::ranges::stable_sort(gpus, {}, [&](const v1::Gpu& gpu) {
    return (options.spread ? -1 : 1) * (gpu.capacity_bytes() - gpu.reserved_bytes());
  });
  for (const v1::Gpu& gpu : gpus) devices.push_back(DeviceOf(gpu, status, options.domain));
  return devices;
}

}  // namespace gpuslice::plugin
