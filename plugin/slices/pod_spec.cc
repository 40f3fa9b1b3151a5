#include "plugin/slices/pod_spec.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/container_runtime.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "plugin/slices/annotations.h"

namespace gpuslice::plugin {

// A force-deleted pod's slice keeps its name until its processes end.
std::string NameSlice(const v1::SliceSpec& spec, const v1::Status& status) {
  const v1::Tenant& tenant = spec.tenant();
  const std::string name =
      absl::StrCat(tenant.namespace_(), "/", tenant.pod(), "/", tenant.container());
  auto has_name = [&](const auto& other) {
    return other.spec().name() == name && other.spec().id() != spec.id();
  };
  const bool taken = std::ranges::any_of(status.slices(), has_name) ||
                     std::ranges::any_of(status.waiting(), has_name);
  return taken ? absl::StrCat(name, "/", spec.id()) : name;
}

absl::Status FollowPod(const Context& context, const Pod& pod, v1::SliceSpec& spec) {
  const std::string& container = spec.tenant().container();
  ASSIGN_OR_RETURN(const Shape shape, ReadShape(pod, container, context.domain));
  shape.ApplyTo(spec);
  ReadCompute(pod, container, context.domain).ApplyTo(*spec.mutable_compute());
  const Sizes sizes = ReadSizes(pod, container, context.domain, spec.bytes(), context.max_factor);
  v1::Preferences& preferences = *spec.mutable_preferences();
  preferences.set_family(pod.controller.uid);
  preferences.set_target_bytes(sizes.target.value_or(0));
  preferences.set_ceiling_bytes(sizes.ceiling.value_or(0));
  spec.mutable_standing()->set_priority(pod.priority);
  spec.mutable_standing()->set_created_unix_seconds(absl::ToUnixSeconds(pod.created));
  return absl::OkStatus();
}

std::optional<Event> WarnOfSandbox(const Pod& pod, const std::string& container) {
  if (!IsSandboxedRuntime(pod.runtime_class)) return std::nullopt;
  return Event::Warning(
      pod, container, "SandboxedRuntime",
      absl::StrCat("a slice doesn't work under gVisor or Kata; remove the runtimeClassName ",
                   Quote(pod.runtime_class)));
}

void FollowCompute(const Context& context, const SliceUser& user, v1::Slice& slice) {
  const Pod& pod = *user.pod;
  const std::string& container = user.container;
  const ComputeSettings settings = ReadCompute(pod, container, context.domain);
  for (const absl::Status& status : {settings.limit_percent.status(), settings.priority.status()}) {
    if (!status.ok())
      context.events.Record(Event::Warning(pod, container, "InvalidAnnotation", Message(status)));
  }
  v1::ResizeSliceRequest request;
  request.set_slice(slice.spec().id());
  *request.mutable_compute() = slice.spec().compute();
  if (!settings.ApplyTo(*request.mutable_compute())) return;
  if (absl::StatusOr<v1::Slice> changed = context.agent.ResizeSlice(request); changed.ok()) {
    slice = *std::move(changed);
  } else if (!absl::IsUnavailable(changed.status())) {
    context.events.Record(
        Event::Warning(pod, container, "ComputeRefused", Message(changed.status())));
  }
}

}  // namespace gpuslice::plugin
