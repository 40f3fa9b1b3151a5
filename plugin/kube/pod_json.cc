#include "plugin/kube/pod_json.h"

#include "plugin/kube/quantity.h"

namespace gpuslice::plugin {
namespace {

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

void ReadSpec(const Json& spec, const std::string& resource, Pod& pod) {
  for (const bool init : {false, true}) {
    for (const Json& container :
         spec.value(init ? "initContainers" : "containers", Json::array())) {
      const std::string name = container.at("name");
      pod.containers.insert(name);
      if (init && container.value("restartPolicy", "") != "Always") pod.plain_init.insert(name);
      const Json limits = container.value(Json::json_pointer("/resources/limits"), Json::object());
      if (const int64_t gib = ParseQuantity(limits.value(resource, "0")).value_or(0); gib > 0)
        pod.requests[name] = gib;
    }
  }
  pod.priority = spec.value("priority", 0);
  pod.priority_class = spec.value("priorityClassName", "");
  pod.runtime_class = spec.value("runtimeClassName", "");
  pod.may_preempt = spec.value("preemptionPolicy", "") != "Never";
  pod.has_deadline = spec.contains("activeDeadlineSeconds");
}

void ReadStatus(const Json& status, Pod& pod) {
  const std::string phase = status.value("phase", "");
  pod.finished = phase == "Succeeded" || phase == "Failed";
  pod.ending |= pod.finished;
  for (const Json& condition : status.value("conditions", Json::array())) {
    pod.preempted |= condition.value("reason", "") == "PreemptionByScheduler" &&
                     condition.value("status", "") == "True";
  }
  for (const char* kind : {"initContainerStatuses", "containerStatuses"}) {
    for (const Json& container : status.value(kind, Json::array())) {
      const std::string name = container.at("name");
      if (container.contains("containerID")) pod.started.insert(name);
      const Json waiting = container.value(Json::json_pointer("/state/waiting"), Json::object());
      if (waiting.value("reason", "") == "CreateContainerConfigError")
        pod.start_errors[name] = waiting.value("message", "");
    }
  }
}

void ReadClaims(const Json& spec, const Json& status, Pod& pod) {
  std::map<std::string, std::string> objects;  // By their names within the pod.
  for (const Json& list :
       {spec.value("resourceClaims", Json()), status.value("resourceClaimStatuses", Json())}) {
    for (const Json& claim : list) {
      if (!claim.contains("resourceClaimName")) continue;
      const std::string object = claim.at("resourceClaimName");
      objects[claim.at("name")] = object;
      pod.claims.try_emplace(object);
    }
  }
  if (objects.empty()) return;
  for (const char* kind : {"containers", "initContainers"}) {
    for (const Json& container : spec.value(kind, Json())) {
      for (const Json& claim : container.value(Json::json_pointer("/resources/claims"), Json())) {
        const auto object = objects.find(claim.at("name"));
        if (object == objects.end()) continue;
        ClaimUse& use = pod.claims[object->second];
        if (use.container.empty()) use.container = container.at("name");
        use.containers.insert(container.at("name").get<std::string>());
        use.in_parts |= claim.contains("request");
      }
    }
  }
}

}  // namespace

Pod ToPod(const Json& json, const std::string& resource) {
  const Json& metadata = json.at("metadata");
  Pod pod{metadata.at("uid"), metadata.at("namespace"), metadata.at("name")};
  pod.annotations = metadata.value("annotations", pod.annotations);
  pod.labels = metadata.value("labels", pod.labels);
  pod.controller = ControllerOf(metadata);
  pod.pinned = IsPinned(metadata);
  pod.ending = metadata.contains("deletionTimestamp");
  pod.mirror = pod.annotations.contains(kMirrorAnnotation);
  if (absl::Time created; absl::ParseTime(
          absl::RFC3339_full, metadata.value("creationTimestamp", ""), &created, nullptr)) {
    pod.created = created;
  }
  ReadSpec(json.at("spec"), resource, pod);
  const Json status = json.value("status", Json::object());
  ReadStatus(status, pod);
  ReadClaims(json.at("spec"), status, pod);
  return pod;
}

}  // namespace gpuslice::plugin
