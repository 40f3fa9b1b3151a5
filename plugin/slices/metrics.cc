#include "plugin/slices/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/text_serializer.h>

namespace gpuslice::plugin {
namespace {

prometheus::Histogram::BucketBoundaries Buckets() {
  return {0.0001, 0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30};
}

}  // namespace

Metrics::Metrics()
    : durations_(prometheus::BuildHistogram()
                     .Name("gpuslice_plugin_operation_duration_seconds")
                     .Help("Time taken by the kubelet's calls, without any wait for memory.")
                     .Register(registry_)),
      allocate_(durations_.Add({{"operation", "allocate"}}, Buckets())),
      prestart_(durations_.Add({{"operation", "prestart"}}, Buckets())) {}

void Metrics::Observe(Operation operation, absl::Duration took) {
  prometheus::Histogram* histogram = operation == Operation::kAllocate ? &allocate_ : &prestart_;
  if (operation == Operation::kPrepare)
    histogram = &durations_.Add({{"operation", "prepare"}}, Buckets());
  histogram->Observe(absl::ToDoubleSeconds(took));
}

std::string Metrics::Render(const State& state) const {
  prometheus::Registry now;
  auto gauge = [&](const std::string& name, const char* help) -> auto& {
    return prometheus::BuildGauge().Name("gpuslice_plugin_" + name).Help(help).Register(now);
  };
  gauge("registered", "1 if the plugin is registered with the kubelet.")
      .Add({})
      .Set(state.registered ? 1 : 0);
  gauge("waiting_pods", "Pods on the node that wait for GPU memory.")
      .Add({})
      .Set(state.waiting_pods);
  auto& tokens =
      gauge("tokens", "GiBs offered to the kubelet, and those of them that no pod could have.");
  tokens.Add({{"state", "offered"}}).Set(state.tokens.offered);
  tokens.Add({{"state", "unusable"}}).Set(state.tokens.unusable);
  prometheus::BuildCounter()
      .Name("gpuslice_plugin_evictions_total")
      .Help("Pods evicted to go to another node, or to make room for a more important one.")
      .Register(now)
      .Add({})
      .Increment(static_cast<double>(state.evictions));
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(now.Collect()) + serializer.Serialize(registry_.Collect());
}

}  // namespace gpuslice::plugin
