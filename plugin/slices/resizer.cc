#include "plugin/slices/resizer.h"

#include "common/size.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "plugin/slices/annotations.h"
#include "plugin/slices/pod_spec.h"

namespace gpuslice::plugin {
namespace {

constexpr absl::Duration kResizeRetryInterval = absl::Seconds(10);

// After a reboot a slice is made anew under its old id, and what was saved no longer holds.
bool IsAsMade(const v1::Slice& slice) {
  return slice.resizes() == 0 && slice.bytes() == slice.spec().bytes() &&
         slice.spec().max_bytes() == 0;
}

int64_t GibPastRequest(const v1::Slice& slice, Bytes size) {
  return RoundUp(std::max<Bytes>(size - slice.spec().bytes(), 0), 1_GiB) / 1_GiB;
}

}  // namespace

void Resizer::Apply(absl::Time now, const SizeCheck& check, v1::Status& status,
                    std::map<std::string, AppliedSizes>& applied, Growths others) {
  auto gone = [&](const auto& entry) { return FindSlice(status, entry.first) == nullptr; };
  std::erase_if(applied, gone);
  std::erase_if(refusals_, gone);
  const std::optional<Pods> pods = context_.pods == nullptr ? std::nullopt : context_.pods->All();
  if (!pods) return;

  std::vector<Change> changes;
  for (v1::Slice& slice : *status.mutable_slices()) {
    const std::string id = slice.spec().id();
    if (!IsPodSliceId(id) || slice.ending()) continue;
    const std::optional<SliceUser> user = FindUser(slice.spec(), *pods);
    if (!user) continue;
    FollowCompute(context_, *user, slice);

    AppliedSizes current{slice.spec().bytes(), 0};
    if (applied.contains(id) && !IsAsMade(slice)) current = applied[id];
    changes.push_back({&slice, *user, current, ReadWanted(*user, slice, current)});
  }
  AskQuotas(changes, std::move(others));

  for (const Change& change : changes) {
    v1::Slice& slice = *change.slice;
    const std::string id = slice.spec().id();
    const AppliedSizes wanted = WithinQuotas(change);
    if (const auto refusal = refusals_.find(id); refusal != refusals_.end()) {
      if (refusal->second.wanted == wanted && now < refusal->second.retry) continue;
      refusals_.erase(refusal);
    }
    if (wanted == change.current) continue;

    absl::StatusOr<v1::Slice> resized = Resize(check, slice, change.current, wanted);
    if (resized.ok()) {
      slice = *std::move(resized);
      applied[id] = wanted;
    } else if (!absl::IsUnavailable(resized.status())) {
      refusals_[id] = {wanted, now + kResizeRetryInterval};
      context_.events.Record(Event::Warning(*change.user.pod, change.user.container,
                                            "ResizeRefused", Message(resized.status())));
    }
  }
}

void Resizer::AskQuotas(const std::vector<Change>& changes, Growths growths) const {
  if (quotas_ == nullptr) return;
  for (const auto& [slice, user, current, wanted] : changes) {
    const int64_t held =
        GibPastRequest(*slice, std::max(slice->bytes(), slice->spec().max_bytes()));
    const int64_t target = GibPastRequest(*slice, wanted.target);
    const int64_t ceiling = GibPastRequest(*slice, wanted.ceiling);
    if (held + target + ceiling > 0)
      growths[slice->spec().id()] = {*user.pod, held, target, ceiling};
  }
  quotas_->Ask(std::move(growths));
}

AppliedSizes Resizer::WithinQuotas(const Change& change) const {
  AppliedSizes sizes = change.wanted;
  if (quotas_ == nullptr) return sizes;
  const v1::Slice& slice = *change.slice;
  const std::optional<Allowance> allowance = quotas_->AllowanceOf(slice.spec().id());
  const bool full = allowance && absl::IsResourceExhausted(allowance->refusal);
  // What a slice has is never taken from it.
  const Bytes most =
      std::max(slice.spec().bytes() + (allowance ? allowance->gib : 0) * 1_GiB, slice.bytes());
  if (sizes.target > most) sizes.target = change.current.target;
  if (sizes.ceiling > most)
    sizes.ceiling = full ? 0 : std::min(sizes.ceiling, change.current.ceiling);
  if (sizes != change.wanted && allowance) {
    const Bytes size =
        sizes.target != change.wanted.target ? change.wanted.target : change.wanted.ceiling;
    context_.events.Record(Event::Warning(
        *change.user.pod, change.user.container, "ResizeRefused",
        absl::StrCat("cannot grow to ", FormatSize(size), ": ",
                     full ? "" : "it isn't known whether the namespace's quota allows that: ",
                     Message(allowance->refusal))));
  }
  return sizes;
}

AppliedSizes Resizer::ReadWanted(const SliceUser& user, const v1::Slice& slice,
                                 AppliedSizes applied) const {
  const Pod& pod = *user.pod;
  const std::string& container = user.container;
  // The pod watcher says it only when the pod changes, and Events expire.
  ReportMisspeltAnnotations(pod, context_.domain, context_.events);
  const Sizes sizes =
      ReadSizes(pod, container, context_.domain, slice.spec().bytes(), context_.max_factor);
  for (const absl::Status& status : {sizes.target.status(), sizes.ceiling.status(),
                                     ReadShape(pod, container, context_.domain).status()}) {
    if (status.ok()) continue;
    context_.events.Record(Event::Warning(pod, container, "InvalidAnnotation", Message(status)));
  }
  return {sizes.target.value_or(applied.target), sizes.ceiling.value_or(applied.ceiling)};
}

absl::StatusOr<v1::Slice> Resizer::Resize(const SizeCheck& check, const v1::Slice& slice,
                                          AppliedSizes from, AppliedSizes to) const {
  v1::ResizeSliceRequest request;
  request.set_slice(slice.spec().id());
  if (to.target != from.target) {
    RETURN_IF_ERROR(check(slice, to.target));
    request.set_bytes(to.target);
  }
  if (to.ceiling != from.ceiling) request.set_max_bytes(to.ceiling);
  return context_.agent.ResizeSlice(request);
}

}  // namespace gpuslice::plugin
