#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "plugin/kube/events.h"
#include "plugin/kube/pod.h"
#include "protos/agent.pb.h"

// Reads a pod's annotations under a domain. A value is for every container, or is a list such as
// "trainer=16Gi,eval=4Gi", in which one entry without a name is for the rest. Letter case and white
// space don't matter. Every error names the annotation and says what to write.
namespace gpuslice::plugin {

// What is fixed when a slice is made.
struct Shape {
  uint32_t gpus = 1;
  v1::Allocator allocator = v1::ALLOCATOR_AUTO;
  v1::HandleType handle_type = v1::HANDLE_TYPE_AUTO;
  v1::Placement placement = v1::PLACEMENT_DEFAULT;
  bool concurrent = false;

  void ApplyTo(v1::SliceSpec& spec) const {
    spec.set_gpu_count(gpus);
    spec.set_allocator(allocator);
    spec.set_handle_type(handle_type);
    spec.set_concurrent(concurrent);
    spec.mutable_preferences()->set_placement(placement);
  }

  bool operator==(const Shape&) const = default;
};

absl::StatusOr<Shape> ReadShape(const Pod& pod, const std::string& container,
                                const std::string& domain);

// What may change while a container runs. One can be wrong and the other still hold.
struct Sizes {
  absl::StatusOr<Bytes> target;   // The request, if there is no annotation.
  absl::StatusOr<Bytes> ceiling;  // 0 for no growth on demand.
};

// Neither size may be over `max_factor` times `request`.
Sizes ReadSizes(const Pod& pod, const std::string& container, const std::string& domain,
                Bytes request, double max_factor);

// These may change too, and one can be wrong while the other holds.
struct ComputeSettings {
  absl::StatusOr<uint32_t> limit_percent;
  absl::StatusOr<v1::ComputePriority> priority;

  // Sets those that are right, and returns whether that changed anything.
  bool ApplyTo(v1::Compute& compute) const;
};

ComputeSettings ReadCompute(const Pod& pod, const std::string& container,
                            const std::string& domain);

// Returns a line for each annotation that looks meant for us and has no effect.
std::vector<std::string> FindMisspeltAnnotations(const Pod& pod, const std::string& domain);

// Records those lines as Events on the pod.
void ReportMisspeltAnnotations(const Pod& pod, const std::string& domain, EventSink& events);

}  // namespace gpuslice::plugin
