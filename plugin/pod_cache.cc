#include "plugin/pod_cache.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice::plugin {
namespace {

using Json = nlohmann::json;

// On the API server's copy of a static pod, this has the UID that the kubelet uses.
constexpr char kMirrorAnnotation[] = "kubernetes.io/config.mirror";

Controller ControllerOf(const Json& metadata) {
  for (const Json& owner : metadata.value("ownerReferences", Json::array())) {
    if (!owner.value("controller", false)) continue;
    const std::string version = owner.at("apiVersion");  // "apps/v1", or just "v1".
    return {version.substr(0, version.find('/') + 1) + owner.at("kind").get<std::string>(),
            owner.at("name"), owner.at("uid")};
  }
  return {};
}

// A binding by the scheduler leaves no trace in the managed fields.
bool IsPinned(const Json& metadata) {
  const Json::json_pointer node_name("/fieldsV1/f:spec/f:nodeName");
  for (const Json& entry : metadata.value("managedFields", Json::array())) {
    if (entry.contains(node_name) && entry.value("subresource", "").empty()) return true;
  }
  return false;
}

Pod ToPod(const Json& json) {
  const Json& metadata = json.at("metadata");
  const Json& spec = json.at("spec");
  Pod pod{metadata.at("uid"), metadata.at("namespace"), metadata.at("name")};
  pod.annotations = metadata.value("annotations", pod.annotations);
  for (const Json& container : spec.at("containers")) {
    pod.containers.insert(container.at("name").get<std::string>());
  }
  for (const Json& container : spec.value("initContainers", Json::array())) {
    const std::string name = container.at("name");
    pod.containers.insert(name);
    if (container.value("restartPolicy", "") != "Always") pod.plain_init.insert(name);
  }
  pod.controller = ControllerOf(metadata);
  pod.pinned = IsPinned(metadata);
  const std::string phase = json.value(Json::json_pointer("/status/phase"), "");
  pod.ending = metadata.contains("deletionTimestamp") || phase == "Succeeded" || phase == "Failed";
  return pod;
}

const Pod* Lookup(const std::map<std::string, Pod>& pods, const std::string& uid) {
  if (const auto found = pods.find(uid); found != pods.end()) return &found->second;
  for (const auto& [api_uid, pod] : pods) {
    const auto mirror = pod.annotations.find(kMirrorAnnotation);
    if (mirror != pod.annotations.end() && mirror->second == uid) return &pod;
  }
  return nullptr;
}

absl::Status Unreadable(const Json::exception& error) {
  return absl::DataLossError(absl::StrCat("the API server's answer is unreadable: ", error.what()));
}

}  // namespace

std::optional<Pod> PodCache::Find(const std::string& uid, absl::Duration patience) {
  auto known = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return Lookup(pods_, uid) != nullptr; };
  const absl::MutexLock lock(&mutex_);
  if (!mutex_.AwaitWithTimeout(absl::Condition(&known), patience)) return std::nullopt;
  return *Lookup(pods_, uid);
}

absl::Status PodCache::Follow(const std::stop_token& stop, const Listener& on_change) {
  const std::string query = absl::StrCat("/api/v1/pods?fieldSelector=spec.nodeName%3D",
                                         UrlPart(node_name_), "&resourceVersion=");
  if (version_.empty()) {
    // Version 0 is served from the API server's cache, which spares etcd a scan of every pod.
    auto take = [&](std::string_view line) { return TakeList(line, on_change); };
    RETURN_IF_ERROR(Annotate(api_.Get(query + "0", stop, take), "cannot list the node's pods"));
  }
  const absl::Status status =
      api_.Get(absl::StrCat(query, UrlPart(version_), "&watch=1&allowWatchBookmarks=1"), stop,
               [&](std::string_view line) { return TakeWatchEvent(line, on_change); });
  if (!status.ok() && !absl::IsUnavailable(status)) version_.clear();
  return Annotate(status, "cannot watch the node's pods");
}

absl::Status PodCache::TakeList(std::string_view line, const Listener& on_change) try {
  const Json list = Json::parse(line);
  std::map<std::string, Pod> pods;
  for (const Json& item : list.at("items")) {
    const Pod pod = ToPod(item);
    pods[pod.uid] = pod;
  }
  version_ = list.at("metadata").at("resourceVersion");
  std::map<std::string, Pod> before;
  {
    const absl::MutexLock lock(&mutex_);
    before = std::exchange(pods_, pods);
  }
  for (const auto& [uid, pod] : pods) {
    if (before[uid] != pod) on_change(pod);
  }
  return absl::OkStatus();
} catch (const Json::exception& error) {
  return Unreadable(error);
}

absl::Status PodCache::TakeWatchEvent(std::string_view line, const Listener& on_change) try {
  const Json event = Json::parse(line);
  const Json& type = event.at("type");
  const Json& object = event.at("object");
  if (type == "ERROR") return absl::AbortedError(object.value("message", "unknown error"));
  version_ = object.at("metadata").at("resourceVersion");
  if (type == "BOOKMARK") return absl::OkStatus();
  Pod pod = ToPod(object);
  {
    const absl::MutexLock lock(&mutex_);
    if (type == "DELETED") {
      pod.ending = true;
      pods_.erase(pod.uid);
    } else if (std::exchange(pods_[pod.uid], pod) == pod) {
      return absl::OkStatus();
    }
  }
  on_change(pod);
  return absl::OkStatus();
} catch (const Json::exception& error) {
  return Unreadable(error);
}

}  // namespace gpuslice::plugin
