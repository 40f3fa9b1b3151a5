#include "agent/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <map>

namespace gpuslice {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

class Families {
 public:
  // A name that ends in _total is a counter, and any other a gauge.
  void Add(const std::string& name, const char* help, const Labels& labels, int64_t value) {
    const bool counter = name.ends_with("_total");
    prometheus::MetricFamily& family = families_[name];
    family.name = "gpuslice_" + name;
    family.help = help;
    family.type = counter ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    prometheus::ClientMetric& metric = family.metric.emplace_back();
    metric.label = labels;
    (counter ? metric.counter.value : metric.gauge.value) = static_cast<double>(value);
  }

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
          slice.last_resize_error().empty() ? 0 : 1);
  out.Add("slice_kills_total", "Processes killed for going over the slice.", labels, slice.kills());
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

std::string RenderMetrics(const v1::Status& status) {
  Families out;
  out.Add("build_info", "The agent's version, and whether its GPUs are simulated.",
          {{"version", status.version()},
           {"driver_version", status.driver_version()},
           {"simulated", status.simulated() ? "true" : "false"}},
          1);
  for (const v1::Gpu& gpu : status.gpus()) AddGpu(gpu, out);
  for (const v1::Slice& slice : status.slices()) AddSlice(slice, out);
  return std::move(out).Text();
}

}  // namespace gpuslice
