#include "plugin/scheduling/metadata_writer.h"

#include <algorithm>
#include <functional>

#include "common/text.h"
#include "plugin/kube/api_objects.h"
#include "plugin/kube/keys.h"

namespace gpuslice::plugin {
namespace {

// Every watcher of nodes hears of each write, so free memory alone is written no more often.
constexpr absl::Duration kFreeMemoryInterval = absl::Seconds(5);
constexpr absl::Duration kReviewInterval = absl::Minutes(1);  // Somebody may have removed a mark.
constexpr absl::Duration kPatchRetryInterval = absl::Seconds(5);
constexpr int kTries = 3;

using Strings = std::map<std::string, std::string>;

// Returns the merge patch that gives `present` the `wanted` entries.
Json Changes(const Strings& present, const Entries& wanted) {
  Json changes = Json::object();
  for (const auto& [key, value] : wanted) {
    const auto found = present.find(key);
    if (value == (found == present.end() ? std::nullopt : std::optional(found->second))) continue;
    changes[key] = value ? Json(*value) : Json();
  }
  return changes;
}

// Returns null if the node needs none.
Json PlanPatch(const Json& node, const NodeMetadata& marks, const Keys& keys) {
  const Json& metadata = node.at("metadata");
  Json patch;
  for (const auto& [field, wanted] :
       {std::pair("labels", &marks.labels), std::pair("annotations", &marks.annotations)}) {
    const Json changes = Changes(metadata.value(field, Strings()), *wanted);
    if (!changes.empty()) patch["metadata"][field] = changes;
  }
  Json taints = Json::array();
  std::map<std::string, Taint> ours;
  for (const Json& taint : node.value(Json::json_pointer("/spec/taints"), Json())) {
    const std::string key = taint.at("key");
    if (key == keys.unavailable || key == keys.crowded) {
      ours[key] = {key, taint.value("value", ""), taint.at("effect")};
    } else {
      taints.push_back(taint);
    }
  }
  if (ours == marks.taints) return patch;
  for (const auto& [key, taint] : marks.taints)
    taints.push_back({{"key", key}, {"value", taint.value}, {"effect", taint.effect}});
  patch["spec"]["taints"] = taints;
  // The list is replaced whole, so it must not have changed.
  patch["metadata"]["resourceVersion"] = metadata.at("resourceVersion");
  return patch;
}

// Applies what `plan` makes of the node as it is.
absl::Status PatchNode(ApiServer& api, const std::string& name, const std::stop_token& stop,
                       const std::function<Json(const Json& node)>& plan) {
  const std::string path = "/api/v1/nodes/" + UrlPart(name);
  absl::Status status = absl::AbortedError("");
  for (int i = 0; i < kTries && absl::IsAborted(status); ++i) {
    const absl::StatusOr<std::optional<Json>> patch = ReadObject<std::optional<Json>>(
        api, path, stop, [&](const Json& node) { return std::optional(plan(node)); });
    status = patch.status();
    if (patch.ok() && !(*patch)->is_null()) status = api.Patch(path, JsonText(**patch), stop);
  }
  return Annotate(status, "cannot update the labels and taints of the node " + Quote(name));
}

}  // namespace

absl::Status MetadataWriter::UpdateNode(const NodeSnapshot& snapshot, const NodeMetadata& marks) {
  const absl::Duration age = snapshot.now - written_;
  const bool urgent = !shown_ || shown_->taints != marks.taints || shown_->labels != marks.labels;
  if (!urgent && age < (marks == shown_ ? kReviewInterval : kFreeMemoryInterval))
    return absl::OkStatus();
  if (snapshot.now < next_node_try_) return absl::OkStatus();
  absl::Status status =
      PatchNode(snapshot.api, snapshot.node_name, snapshot.stop,
                [&](const Json& node) { return PlanPatch(node, marks, Keys(snapshot.domain)); });
  if (status.ok()) {
    shown_ = marks;
    written_ = snapshot.now;
  } else {
    shown_.reset();
    next_node_try_ = snapshot.now + kPatchRetryInterval;
  }
  return status;
}

absl::Status MetadataWriter::UpdatePods(const NodeSnapshot& snapshot) {
  absl::Status result;
  if (snapshot.now < next_pods_try_) return result;
  for (const auto& [uid, pod] : snapshot.pods) {
    if (pod.ending || (pod.requests.empty() && pod.claims.empty())) continue;
    const Json changes = Changes(pod.annotations, PlanPodAnnotations(snapshot, uid));
    if (changes.empty()) continue;
    const absl::Status status =
        PatchPod(snapshot.api, pod, {{"metadata", {{"annotations", changes}}}}, snapshot.stop);
    result.Update(Annotate(status, "cannot annotate the pod " + Quote(pod.name)));
    if (!status.ok()) next_pods_try_ = snapshot.now + kPatchRetryInterval;
    if (absl::IsUnavailable(status)) break;
  }
  return result;
}

absl::Status UnmarkIfDeselected(ApiServer& api, const std::string& domain,
                                const std::string& node_name, const Strings& selector,
                                const std::stop_token& stop) {
  if (selector.empty()) return absl::OkStatus();
  return PatchNode(api, node_name, stop, [&](const Json& node) {
    const bool selected =
        std::ranges::includes(node.at("metadata").value("labels", Strings()), selector);
    return selected ? Json() : PlanPatch(node, NoNodeMetadata(domain), Keys(domain));
  });
}

absl::Status UnmarkNodes(ApiServer& api, const std::string& domain) {
  auto plan = [&](const Json& node) {
    return PlanPatch(node, NoNodeMetadata(domain), Keys(domain));
  };
  absl::Status result;
  std::string next;
  auto unmark_page = [&](const Json& list) {
    for (const Json& node : list.at("items")) {
      if (!plan(node).is_null())
        result.Update(PatchNode(api, node.at("metadata").at("name"), {}, plan));
    }
    return list.at("metadata").value("continue", "");
  };
  do {
    ASSIGN_OR_RETURN(
        next, ReadObject<std::string>(api, "/api/v1/nodes?limit=100&continue=" + UrlPart(next), {},
                                      unmark_page));
  } while (!next.empty());
  return result;
}

}  // namespace gpuslice::plugin
