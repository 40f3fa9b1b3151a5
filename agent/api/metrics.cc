#include "agent/api/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <map>

namespace gpuslice {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

class Families {
 public:
  // A name that ends in _total is a counter, and any other a gauge.
  void Add(const std::string& name, const char* help, const Labels& labels, auto value) {
    const bool counter = name.ends_with("_total");
    prometheus::MetricFamily& family = families_[name];
    family.name = "gpuslice_" + name;
    family.help = help;
    family.type = counter ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    prometheus::ClientMetric& metric = family.metric.emplace_back();
    metric.label = labels;
    (counter ? metric.counter.value : metric.gauge.value) = static_cast<double>(value);
  }

  void Add(prometheus::MetricFamily family) { families_[family.name] = std::move(family); }

  std::string Text() && {
    std::vector<prometheus::MetricFamily> all;
    all.reserve(families_.size());
    for (auto& [name, family] : families_) all.push_back(std::move(family));
    return prometheus::TextSerializer().Serialize(all);
  }

 private:
  std::map<std::string, prometheus::MetricFamily> families_;
};

void AddGpu(const v1::Gpu& gpu, Families& out) {
  const Labels labels = {{"gpu_uuid", gpu.uuid()}};
  out.Add("gpu_capacity_bytes", "GPU memory that slices can have.", labels, gpu.capacity_bytes());
  out.Add("gpu_reserved_bytes", "GPU memory that slices have.", labels, gpu.reserved_bytes());
  out.Add("gpu_used_bytes", "GPU memory in use in slices.", labels, gpu.used_bytes());
  out.Add("gpu_unaccounted_bytes",
          "GPU memory that neither the agent nor a slice holds, and that is not free.", labels,
          gpu.unaccounted_bytes());
  out.Add("gpu_processes_without_slice", "Processes that use the GPU without a slice on it.",
          labels, gpu.processes_without_slice());
  out.Add("gpu_kills_total", "Processes killed for using the GPU without a slice.", labels,
          gpu.kills());
  out.Add("gpu_largest_free_bytes", "The most that a new slice could have on the GPU now.", labels,
          gpu.largest_free_bytes());
  out.Add("gpu_healthy", "1 if the GPU has no fault.", labels, gpu.fault().empty());
  if (gpu.has_utilization_percent()) {
    out.Add("gpu_utilization_ratio", "The share of time in which the GPU runs a kernel.", labels,
            gpu.utilization_percent() / 100.0);
  }
  for (const auto& [xid, count] : gpu.xids()) {
    out.Add("gpu_xids_total", "XID errors that the driver has reported.",
            {labels[0], {"xid", std::to_string(xid)}}, count);
  }
  for (const v1::PeerLink& peer : gpu.peers()) {
    const char* type = peer.type() == v1::LINK_TYPE_NVLINK ? "nvlink" : "pcie";
    out.Add("gpu_peer_link_info", "A GPU whose memory this one can reach, and how.",
            {labels[0], {"peer_uuid", peer.gpu_uuid()}, {"type", type}}, 1);
  }
}

void AddSlice(const v1::Slice& slice, Families& out) {
  const v1::Tenant& tenant = slice.spec().tenant();
  // An ending slice's name may be in use again.
  const std::string name = slice.spec().name() + (slice.ending() ? "~" + slice.spec().id() : "");
  const Labels labels = {{"slice", name},
                         {"namespace", tenant.namespace_()},
                         {"pod", tenant.pod()},
                         {"container", tenant.container()}};
  out.Add("slice_refusals_total", "Allocations refused at the slice's limit.", labels,
          slice.refusals());
  out.Add("slice_resizes_total", "Changes of the slice's size.", labels, slice.resizes());
  out.Add("slice_resize_refused", "1 if the latest resize was refused.", labels,
          !slice.last_resize_error().empty());
  out.Add("slice_kills_total", "Processes killed for going over the slice.", labels, slice.kills());
  out.Add("slice_throttled_total", "Requests refused at one of the agent's limits for a slice.",
          labels, slice.throttled());
  out.Add("slice_gpu_seconds_total", "Time that the slice's work has run, summed over its GPUs.",
          labels, slice.gpu_seconds());
  out.Add("slice_wait_seconds_total", "Time that the slice's work has waited for a turn.", labels,
          slice.wait_seconds());
  for (const v1::Share& share : slice.shares()) {
    Labels on_gpu = labels;
    on_gpu.push_back({"gpu_uuid", share.gpu_uuid()});
    out.Add("slice_requested_bytes", "The slice's size on the GPU when it was made.", on_gpu,
            slice.spec().bytes() / slice.shares_size());
    out.Add("slice_size_bytes", "The slice's size on the GPU.", on_gpu, share.bytes());
    out.Add("slice_used_bytes", "Memory in use in the slice, as its programs see it.", on_gpu,
            share.used_bytes());
    out.Add("slice_peak_bytes", "The highest use seen in the slice.", on_gpu, share.peak_bytes());
    out.Add("slice_lent_bytes", "Memory in the slice that the driver allocated.", on_gpu,
            share.lent_bytes());
    out.Add("slice_missing_bytes", "Free memory of the slice that the agent could not take back.",
            on_gpu, share.missing_bytes());
  }
}

}  // namespace

std::string RenderMetrics(const v1::Status& status, const Timings* timings) {
  Families out;
  out.Add("build_info", "The agent's version, and whether its GPUs are simulated.",
          {{"version", status.version()},
           {"driver_version", status.driver_version()},
           {"simulated", status.simulated() ? "true" : "false"}},
          1);
  out.Add("waiting_slices", "Slices that wait for memory.", {}, status.waiting_size());
  out.Add("draining", "1 from a drain until it is undone.", {}, status.drain() != v1::DRAIN_OFF);
  out.Add("keeper_connected", "1 if a keeper has the slices' memory.", {}, status.keeper());
  out.Add("ledger_healthy", "0 if the ledger can't be written, or a damaged one was set aside.", {},
          status.ledger_error().empty());
  if (timings != nullptr) out.Add(timings->Collect());
  for (const v1::Gpu& gpu : status.gpus()) AddGpu(gpu, out);
  for (const v1::Slice& slice : status.slices()) AddSlice(slice, out);
  return std::move(out).Text();
}

}  // namespace gpuslice
