#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "plugin/node.h"
#include "plugin/saved_state.h"

namespace gpuslice::plugin {

// Makes running slices follow their pods' size annotations, and reports the annotations that
// can't be followed. Not thread-safe.
class Resizer {
 public:
  Resizer(Node node, double max_factor) : node_(std::move(node)), max_factor_(max_factor) {}

  // Keeps `status` and `applied` up to date with what it changes.
  void Apply(absl::Time now, const std::vector<Grant>& grants, v1::Status& status,
             std::map<std::string, AppliedSizes>& applied);

 private:
  // A resize that may succeed later, when memory is free.
  struct Refusal {
    AppliedSizes wanted;
    absl::Time retry;
  };

  // An annotation that is wrong leaves its size as it is in `applied`.
  AppliedSizes ReadWanted(const Pod& pod, const v1::Slice& slice, AppliedSizes applied) const;
  absl::StatusOr<v1::Slice> Resize(const v1::Status& status, const std::vector<Grant>& grants,
                                   const v1::Slice& slice, AppliedSizes from,
                                   AppliedSizes to) const;

  const Node node_;
  const double max_factor_;
  std::map<std::string, Refusal> refusals_;  // By slice id.
};

}  // namespace gpuslice::plugin
