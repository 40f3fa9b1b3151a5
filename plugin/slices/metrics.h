#pragma once

#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <string>

#include "absl/time/time.h"
#include "plugin/slices/token_count.h"

namespace gpuslice::plugin {

// The plugin's Prometheus metrics. Thread-safe.
class Metrics {
 public:
  enum class Operation { kAllocate, kPreStart, kPrepare };

  // What is read at each scrape.
  struct State {
    bool registered = false;
    int waiting_pods = 0;
    int64_t evictions = 0;
    TokenCount tokens;
  };

  Metrics();

  void Observe(Operation operation, absl::Duration took);
  std::string Render(const State& state) const;

 private:
  prometheus::Registry registry_;
  prometheus::Family<prometheus::Histogram>& durations_;
  prometheus::Histogram& allocate_;
  prometheus::Histogram& prestart_;
};

}  // namespace gpuslice::plugin
