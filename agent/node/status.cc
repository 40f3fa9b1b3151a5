#include "agent/node/status.h"

#include "agent/node/compute.h"
#include "common/daemon.h"

namespace gpuslice {
namespace {

v1::Slice Describe(const SliceEntry& entry, const SliceUsage& usage) {
  v1::Slice slice;
  *slice.mutable_spec() = entry.spec();
  slice.mutable_spec()->set_max_bytes(usage.size.max_bytes);
  slice.set_bytes(usage.size.bytes);
  for (const SliceUsage::OnGpu& gpu : usage.gpus) {
    v1::Share& share = *slice.add_shares();
    share.set_gpu_uuid(gpu.uuid);
    share.set_bytes(gpu.size);
    share.set_used_bytes(gpu.used);
    share.set_lent_bytes(gpu.lent);
    share.set_peak_bytes(gpu.peak);
    share.set_missing_bytes(gpu.missing);
  }
  slice.mutable_pids()->Assign(usage.pids.begin(), usage.pids.end());
  DescribeCompute(*entry.slice->context().seat, slice);
  slice.set_ending(entry.ending);
  slice.set_refusals(usage.refusals);
  slice.set_resizes(usage.resizes);
  slice.set_kills(usage.kills);
  slice.set_throttled(usage.throttled);
  slice.set_last_resize_error(usage.last_resize_error);
  slice.set_handle_note(entry.record.handle_note());
  if (entry.record.has_imex_channel()) slice.set_imex_channel(entry.record.imex_channel());
  return slice;
}

v1::Gpu DescribeGpu(const GpuSet& gpus, size_t index, const Watchdog& watchdog, bool draining) {
  const Card& card = *gpus.cards()[index];
  const Device::Info& info = card.device().info();
  v1::Gpu gpu;
  gpu.set_uuid(info.uuid);
  gpu.set_name(info.name);
  gpu.set_minor(info.minor);
  if (info.numa_node >= 0) gpu.set_numa_node(info.numa_node);
  gpu.set_compute_major(info.compute_major);
  gpu.set_compute_minor(info.compute_minor);
  gpu.set_total_bytes(info.total);
  gpu.set_capacity_bytes(card.capacity());
  gpu.set_reserved_bytes(card.reserved());
  gpu.set_growth_reserve_bytes(card.growth_reserve());

  const Watchdog::Findings findings = watchdog.FindingsOn(card);
  gpu.set_unaccounted_bytes(findings.unaccounted);
  gpu.set_processes_without_slice(findings.unowned);
  gpu.set_kills(findings.kills);

  const Health::Report health = gpus.HealthOf(index);
  gpu.set_fault(health.fault);
  if (health.utilization_percent) gpu.set_utilization_percent(*health.utilization_percent);
  for (const auto& [xid, count] : health.xids) (*gpu.mutable_xids())[xid] = count;
  if (health.fault.empty() && !draining) gpu.set_largest_free_bytes(card.Unclaimed());

  for (size_t other = 0; other < gpus.cards().size(); ++other) {
    const Link link = gpus.hardware().links[index][other];
    if (link == Link::kNone) continue;
    v1::PeerLink& peer = *gpu.add_peers();
    peer.set_gpu_uuid(gpus.cards()[other]->uuid());
    peer.set_type(link == Link::kNvlink ? v1::LINK_TYPE_NVLINK : v1::LINK_TYPE_PCIE);
  }
  return gpu;
}

}  // namespace

v1::Slice DescribeSlice(const SliceEntry& entry) { return Describe(entry, entry.slice->Usage()); }

v1::Status DescribeNode(const NodeParts& node, const Watchdog& watchdog, bool draining) {
  const GpuSet& gpus = node.gpus;
  const Hardware& hardware = gpus.hardware();
  v1::Status status;
  status.set_version(Version());
  status.set_simulated(hardware.simulated);
  status.set_driver_version(hardware.driver_version);
  status.set_cuda_library(hardware.cuda_library);
  status.set_nvml_library(hardware.nvml_library);
  status.mutable_warnings()->Assign(hardware.warnings.begin(), hardware.warnings.end());
  status.set_drain(draining ? v1::DRAIN_WAITING : v1::DRAIN_OFF);
  status.set_keeper(node.store->keeper().in_step());
  status.set_ledger_error(node.store->ledger().Trouble());
  std::map<std::string, Bytes> used;
  for (const auto& entry : node.slices.All()) {
    const SliceUsage usage = entry->slice->Usage();
    for (const SliceUsage::OnGpu& gpu : usage.gpus) used[gpu.uuid] += gpu.used;
    *status.add_slices() = Describe(*entry, usage);
  }
  node.placer.DescribeLine(status);
  for (size_t i = 0; i < gpus.cards().size(); ++i) {
    v1::Gpu& gpu = *status.add_gpus() = DescribeGpu(gpus, i, watchdog, draining);
    gpu.set_used_bytes(used[gpu.uuid()]);
  }
  for (const v1::Ledger::Gpu& lost : gpus.lost()) {
    v1::Gpu& gpu = *status.add_gpus();
    gpu.set_uuid(lost.uuid());
    gpu.set_capacity_bytes(node.options.cards.CapacityOf(lost.usable_bytes()));
    gpu.set_growth_reserve_bytes(std::min(node.options.cards.growth_reserve, gpu.capacity_bytes()));
    gpu.set_fault("the driver no longer lists it");
  }
  return status;
}

}  // namespace gpuslice
