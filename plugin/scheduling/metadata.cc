#include "plugin/scheduling/metadata.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/size.h"
#include "control/agent.h"
#include "plugin/kube/keys.h"
#include "plugin/kube/names.h"
#include "plugin/scheduling/preemption_plan.h"
#include "plugin/slices/slice_user.h"

namespace gpuslice::plugin {
namespace {

// A shorter wait is only for the memory of a pod that has just ended.
constexpr absl::Duration kRealWait = absl::Seconds(2);
constexpr absl::Duration kLongWait = absl::Seconds(10);

std::string LabelValue(const std::string& text) {
  std::string letters = text.substr(0, 63);
  std::ranges::replace_if(
      letters, [](char c) { return !absl::ascii_isalnum(c) && c != '.'; }, ' ');
  std::string value = absl::StrJoin(absl::StrSplit(letters, ' ', absl::SkipEmpty()), "-");
  value.erase(0, value.find_first_not_of(".-"));
  return value.erase(value.find_last_not_of(".-") + 1);
}

// As an annotation takes it, such as "1.5Gi".
std::string SizeText(Bytes size) {
  return absl::StrReplaceAll(FormatSize(size), {{" ", ""}, {"iB", "i"}});
}

template <class Map>
std::optional<std::string> ListText(const Map& values) {
  if (values.empty()) return std::nullopt;
  return absl::StrJoin(values, ",", absl::PairFormatter("="));
}

bool IsSick(const v1::Gpu& gpu) { return !gpu.fault().empty(); }

// The scheduler takes a pod on a sick GPU for room that it can make. That is in vain if the node is
// full enough for it to try, and no healthy GPU can be cleared for whoever outranks that pod.
bool InvitesVainPreemption(const NodeSnapshot& snapshot) {
  constexpr int64_t kAboveAll = std::numeric_limits<int64_t>::max();
  std::map<std::string, int64_t> highest;  // By GPU.
  int64_t lowest_on_sick = kAboveAll;
  Bytes unbooked = 0;
  Bytes largest = 0;
  for (const v1::Slice& slice : snapshot.status.slices()) {
    const Pod* pod = snapshot.PodOf(slice.spec());
    const bool of_pod = IsPodSliceId(slice.spec().id());
    if (of_pod && (pod == nullptr || pod->ending)) continue;
    if (of_pod) unbooked -= slice.spec().bytes();
    const int64_t priority = of_pod ? pod->priority : kAboveAll;
    for (const v1::Gpu& gpu : snapshot.status.gpus()) {
      if (std::ranges::count(slice.shares(), gpu.uuid(), &v1::Share::gpu_uuid) == 0) continue;
      int64_t& top = highest.try_emplace(gpu.uuid(), priority).first->second;
      top = std::max(top, priority);
      if (IsSick(gpu)) lowest_on_sick = std::min(lowest_on_sick, priority);
    }
  }
  for (const Waiter& waiter : snapshot.waiters) unbooked -= waiter.spec.bytes();
  for (const v1::Gpu& gpu : snapshot.status.gpus()) {
    unbooked += RoundDown(ForSale(gpu), 1_GiB);
    largest = std::max(largest, RoundDown(ForSale(gpu), 1_GiB));
    if (!IsSick(gpu) && (!highest.contains(gpu.uuid()) || highest[gpu.uuid()] <= lowest_on_sick))
      return false;
  }
  return unbooked < largest;
}

std::map<std::string, Taint> PlanTaints(const NodeSnapshot& snapshot, bool rescheduling) {
  const Keys keys(snapshot.domain);
  const auto& gpus = snapshot.status.gpus();
  auto closed = [&](const char* why) {
    return std::map<std::string, Taint>{{keys.unavailable, {keys.unavailable, why, "NoSchedule"}}};
  };
  std::map<std::string, Taint> taints;
  if (snapshot.status.drain() != v1::DRAIN_OFF) {
    taints = closed("draining");
  } else if (std::ranges::all_of(gpus, IsSick) || InvitesVainPreemption(snapshot)) {
    taints = closed("unhealthy");
  }
  auto waits_long = [&](const Waiter& waiter) { return snapshot.now >= waiter.since + kLongWait; };
  if (rescheduling || std::ranges::any_of(gpus, IsSick) ||
      std::ranges::any_of(snapshot.waiters, waits_long))
    taints[keys.crowded] = {keys.crowded, "true", "PreferNoSchedule"};
  return taints;
}

}  // namespace

NodeMetadata PlanNodeMetadata(const NodeSnapshot& snapshot, bool rescheduling) {
  const Keys keys(snapshot.domain);
  const v1::Status& status = snapshot.status;
  NodeMetadata marks{.taints = PlanTaints(snapshot, rescheduling)};
  // A drained agent, or a lost GPU, tells less. The labels then stay, since pods select on them.
  std::set<std::string> models;
  Bytes largest = 0;
  for (const v1::Gpu& gpu : status.gpus()) {
    if (!gpu.name().empty()) models.insert(gpu.name());
    largest = std::max(largest, gpu.total_bytes());
  }
  if (!models.empty()) {
    marks.labels[keys.model] = models.size() == 1 ? LabelValue(*models.begin()) : "mixed";
    marks.labels[keys.memory] = absl::StrCat((largest + 512_MiB) / 1_GiB);
    marks.labels[keys.count] = absl::StrCat(status.gpus_size());
  }
  if (!status.driver_version().empty())
    marks.labels[keys.driver] = LabelValue(status.driver_version());

  std::map<std::string, std::string> free;
  for (const auto& [gpu, size] : FreeMemory(status)) free[gpu] = absl::StrCat(size / 1_GiB, "Gi");
  marks.annotations[keys.free] = ListText(free);
  return marks;
}

NodeMetadata NoNodeMetadata(const std::string& domain) {
  const Keys keys(domain);
  NodeMetadata marks;
  for (const std::string& key : {keys.model, keys.memory, keys.count, keys.driver})
    marks.labels[key] = std::nullopt;
  marks.annotations[keys.free] = std::nullopt;
  return marks;
}

Entries PlanPodAnnotations(const NodeSnapshot& snapshot, const std::string& uid) {
  std::map<std::string, std::string> gpus, sizes;  // By container.
  const Pod& pod = snapshot.pods.at(uid);
  for (const v1::Slice& slice : snapshot.status.slices()) {
    const std::optional<std::string> container = ContainerWith(slice.spec(), uid, pod);
    if (!container || slice.ending()) continue;
    sizes[*container] = SizeText(slice.bytes());
    gpus[*container] =
        absl::StrJoin(slice.shares(), "+",
                      [](std::string* text, const v1::Share& share) { *text += share.gpu_uuid(); });
  }
  std::set<std::string> waiting;
  for (const Waiter& waiter : snapshot.waiters) {
    if (waiter.spec.group() == uid) waiting.insert(waiter.spec.tenant().container());
  }
  const Keys keys(snapshot.domain);
  Entries marks = {{keys.gpus, ListText(gpus)}, {keys.size, ListText(sizes)}};
  auto waits = [&](const Waiter& waiter) {
    return waiter.spec.group() == uid && snapshot.now >= waiter.since + kRealWait;
  };
  if (waiting.empty()) marks[keys.waiting] = std::nullopt;
  if (std::ranges::any_of(snapshot.waiters, waits))
    marks[keys.waiting] = absl::StrJoin(waiting, ",");
  return marks;
}

}  // namespace gpuslice::plugin
