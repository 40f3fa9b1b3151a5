#include "plugin/resizer.h"

#include "common/status_macros.h"
#include "common/text.h"
#include "plugin/annotations.h"
#include "plugin/supply.h"

namespace gpuslice::plugin {
namespace {

constexpr absl::Duration kRetryInterval = absl::Seconds(10);

// After a reboot a slice is made anew under its old id, and what was saved no longer holds.
bool IsAsMade(const v1::Slice& slice) {
  return slice.resizes() == 0 && slice.bytes() == slice.spec().bytes() &&
         slice.spec().max_bytes() == 0;
}

}  // namespace

void Resizer::Apply(absl::Time now, const std::vector<Grant>& grants, v1::Status& status,
                    std::map<std::string, AppliedSizes>& applied) {
  auto gone = [&](const auto& entry) { return FindSlice(status, entry.first) == nullptr; };
  std::erase_if(applied, gone);
  std::erase_if(refusals_, gone);
  if (node_.pods == nullptr) return;

  for (v1::Slice& slice : *status.mutable_slices()) {
    const std::string id = slice.spec().id();
    if (!IsGrantId(id) || slice.ending()) continue;
    const std::optional<Pod> pod = node_.pods->Find(slice.spec().group(), absl::ZeroDuration());
    if (!pod) continue;

    AppliedSizes current{slice.spec().bytes(), 0};
    if (applied.contains(id) && !IsAsMade(slice)) current = applied[id];
    const AppliedSizes wanted = ReadWanted(*pod, slice, current);
    if (const auto refusal = refusals_.find(id); refusal != refusals_.end()) {
      if (refusal->second.wanted == wanted && now < refusal->second.retry) continue;
      refusals_.erase(refusal);
    }
    if (wanted == current) continue;

    absl::StatusOr<v1::Slice> resized = Resize(status, grants, slice, current, wanted);
    if (resized.ok()) {
      slice = *std::move(resized);
      applied[id] = wanted;
    } else if (!absl::IsUnavailable(resized.status())) {
      refusals_[id] = {wanted, now + kRetryInterval};
      node_.events.Record(Event::Warning(*pod, slice.spec().tenant().container(), "ResizeRefused",
                                         Message(resized.status())));
    }
  }
}

AppliedSizes Resizer::ReadWanted(const Pod& pod, const v1::Slice& slice,
                                 AppliedSizes applied) const {
  const std::string& container = slice.spec().tenant().container();
  // The pod watcher says it only when the pod changes, and Events expire.
  ReportMisspeltAnnotations(pod, node_.domain, node_.events);
  const Sizes sizes = ReadSizes(pod, container, node_.domain, slice.spec().bytes(), max_factor_);
  for (const absl::Status& status : {sizes.target.status(), sizes.ceiling.status(),
                                     ReadShape(pod, container, node_.domain).status()}) {
    if (status.ok()) continue;
    node_.events.Record(Event::Warning(pod, container, "InvalidAnnotation", Message(status)));
  }
  return {sizes.target.value_or(applied.target), sizes.ceiling.value_or(applied.ceiling)};
}

absl::StatusOr<v1::Slice> Resizer::Resize(const v1::Status& status,
                                          const std::vector<Grant>& grants, const v1::Slice& slice,
                                          AppliedSizes from, AppliedSizes to) const {
  v1::ResizeSliceRequest request;
  request.set_slice(slice.spec().id());
  if (to.target != from.target) {
    RETURN_IF_ERROR(CheckGrowth(status, grants, slice, to.target));
    request.set_bytes(to.target);
  }
  if (to.ceiling != from.ceiling) request.set_max_bytes(to.ceiling);
  return node_.agent.ResizeSlice(request);
}

}  // namespace gpuslice::plugin
