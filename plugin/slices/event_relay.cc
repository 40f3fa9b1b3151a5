#include "plugin/slices/event_relay.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "plugin/slices/slice_user.h"

namespace gpuslice::plugin {
namespace {

constexpr char kUnhealthy[] = "GpuUnhealthy";
constexpr char kRecovered[] = "GpuRecovered";

// With no `slice`, the event is about the node.
void Record(const Context& context, const v1::Slice* slice, Event event) {
  if (slice != nullptr) {
    if (!IsPodSliceId(slice->spec().id())) return;
    const bool may_be_shared = context.pods != nullptr && !slice->spec().tenant().claim().empty();
    const Pods pods = may_be_shared ? context.pods->All().value_or(Pods()) : Pods();
    const std::optional<SliceUser> user = FindUser(slice->spec(), pods);
    const Pod pod = user ? *user->pod : context.PodOf(slice->spec());
    event.pod_uid = pod.uid;
    event.name_space = pod.name_space;
    event.pod = pod.name;
    event.container = user ? user->container : slice->spec().tenant().container();
  }
  if (event.reason == kRecovered) event.ends = kUnhealthy;
  context.events.Record(event);
}

// Records it on the node if nothing else tells whose the slice is.
void RecordWithoutAgent(const Context& context, const std::string& id,
                        const std::optional<SliceOwner>& owner, Event event) {
  if (!owner || context.pods == nullptr ||
      !context.pods->Find(owner->pod_uid, absl::ZeroDuration())) {
    event.message = absl::StrCat("slice ", id, ": ", event.message);
    return Record(context, nullptr, event);
  }
  v1::Slice slice;
  slice.mutable_spec()->set_id(id);
  slice.mutable_spec()->set_group(owner->pod_uid);
  slice.mutable_spec()->mutable_tenant()->set_container(owner->container);
  Record(context, &slice, event);
}

void RecordKills(const Context& context, const v1::Slice* slice, int64_t count, const char* reason,
                 const std::string& why) {
  if (count <= 0) return;
  Record(context, slice,
         {.reason = reason,
          .message = absl::StrCat(count, count == 1 ? " process was" : " processes were",
                                  " killed for ", why, "; the agent's log has the details"),
          .warning = true});
}

void RecordHealth(const Context& context, const v1::Gpu& gpu, const v1::Status& status) {
  Event event{.reason = kRecovered, .message = gpu.uuid() + " is healthy again"};
  if (!gpu.fault().empty()) {
    event = {.reason = kUnhealthy,
             .message = absl::StrCat(gpu.uuid(), " is unhealthy: ", gpu.fault()),
             .warning = true};
  }
  Record(context, nullptr, event);
  for (const v1::Slice& slice : status.slices()) {
    if (std::ranges::count(slice.shares(), gpu.uuid(), &v1::Share::gpu_uuid) > 0) {
      Record(context, &slice, event);
    }
  }
}

}  // namespace

void RelayEvent(const Context& context, const v1::Event& event, const FindOwner& find_owner) {
  const Event relayed{
      .reason = event.reason(), .message = event.message(), .warning = event.warning()};
  if (event.slice_id().empty()) return Record(context, nullptr, relayed);
  if (!IsPodSliceId(event.slice_id()) || event.reason() == "SliceEnded") return;
  const absl::StatusOr<v1::Status> status = context.agent.GetStatus();
  if (!status.ok())
    return RecordWithoutAgent(context, event.slice_id(), find_owner(event.slice_id()), relayed);
  if (const v1::Slice* slice = FindSlice(*status, event.slice_id()))
    Record(context, slice, relayed);
}

bool ChangesFreeMemory(const v1::Event& event) {
  constexpr std::array kReasons = {"Resized",  "SliceEnded", kUnhealthy,
                                   kRecovered, "DrainBegun", "DrainEnded"};
  return std::ranges::count(kReasons, event.reason()) > 0;
}

EventTotals ReadEventTotals(const v1::Status& status) {
  EventTotals traces;
  for (const v1::Gpu& gpu : status.gpus()) {
    if (gpu.kills() > 0) traces.kills[gpu.uuid()] = gpu.kills();
    if (!gpu.fault().empty()) traces.faults[gpu.uuid()] = gpu.fault();
  }
  for (const v1::Slice& slice : status.slices()) {
    if (slice.kills() > 0) traces.kills[slice.spec().id()] = slice.kills();
  }
  return traces;
}

void RelayMissedEvents(const Context& context, const EventTotals& before,
                       const v1::Status& status) {
  auto new_kills = [&](const std::string& key, int64_t kills) {
    const int64_t known = before.kills.contains(key) ? before.kills.at(key) : 0;
    return kills < known ? kills : kills - known;  // A restarted agent counts from 0.
  };
  for (const v1::Gpu& gpu : status.gpus()) {
    RecordKills(context, nullptr, new_kills(gpu.uuid(), gpu.kills()), "KilledWithoutSlice",
                absl::StrCat("using ", gpu.uuid(), " without a slice"));
    if (before.faults.contains(gpu.uuid()) == gpu.fault().empty())
      RecordHealth(context, gpu, status);
  }
  for (const v1::Slice& slice : status.slices()) {
    RecordKills(context, &slice, new_kills(slice.spec().id(), slice.kills()), "KilledOverLimit",
                "going over the slice");
  }
}

Event SliceLost(const Pod& pod, std::string container, const absl::Status& remade) {
  return Event::Warning(
      pod, std::move(container), "SliceFailed",
      absl::StrCat("the slice has ended, as it does when its GPU is gone; see the gpuslice agent's "
                   "log. ",
                   remade.ok() ? "The container gets a new, empty one when it restarts"
                               : "No new one can be made yet: " + Message(remade)));
}

}  // namespace gpuslice::plugin
