#include "plugin/kube/pod_cache.h"

#include "plugin/kube/pod_json.h"

namespace gpuslice::plugin {
namespace {

// On the API server's copy of a static pod, this has the UID that the kubelet uses.
const Pod* Lookup(const std::map<std::string, Pod>& pods, const std::string& uid) {
  if (const auto found = pods.find(uid); found != pods.end()) return &found->second;
  for (const auto& [api_uid, pod] : pods) {
    const auto mirror = pod.annotations.find(kMirrorAnnotation);
    if (mirror != pod.annotations.end() && mirror->second == uid) return &pod;
  }
  return nullptr;
}

}  // namespace

std::optional<Pod> PodCache::Find(const std::string& uid, absl::Duration patience) {
  auto known = [&]() GPUSLICE_REQUIRES(mutex_) { return Lookup(pods_, uid) != nullptr; };
  const Lock lock(mutex_);
  if (!changed_.wait_for(mutex_, absl::ToChronoNanoseconds(patience), known)) return std::nullopt;
  return *Lookup(pods_, uid);
}

std::optional<Pods> PodCache::All() {
  const Lock lock(mutex_);
  if (!listed_) return std::nullopt;
  Pods pods;
  for (const auto& [uid, pod] : pods_)
    pods[pod.mirror ? pod.annotations.at(kMirrorAnnotation) : uid] = pod;
  return pods;
}

absl::Status PodCache::Follow(const std::stop_token& stop, const Listener& on_change) {
  return watch_.Follow(
      stop, {[&](const Json& items) { TakeList(items, on_change); },
             [&](const Json& pod, bool deleted) { TakeChange(pod, deleted, on_change); }});
}

void PodCache::TakeList(const Json& items, const Listener& on_change) {
  std::map<std::string, Pod> pods;
  for (const Json& item : items) {
    const Pod pod = ToPod(item, resource_);
    pods[pod.uid] = pod;
  }
  std::map<std::string, Pod> before;
  {
    const Lock lock(mutex_);
    before = std::exchange(pods_, pods);
    listed_ = true;
  }
  changed_.notify_all();
  for (const auto& [uid, pod] : pods) {
    if (before[uid] != pod) on_change(pod);
  }
}

void PodCache::TakeChange(const Json& object, bool deleted, const Listener& on_change) {
  Pod pod = ToPod(object, resource_);
  {
    const Lock lock(mutex_);
    if (deleted) {
      pod.ending = true;
      pods_.erase(pod.uid);
    } else if (std::exchange(pods_[pod.uid], pod) == pod) {
      return;
    }
  }
  changed_.notify_all();
  on_change(pod);
}

}  // namespace gpuslice::plugin
