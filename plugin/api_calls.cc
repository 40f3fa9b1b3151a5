#include "plugin/api_calls.h"

#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "plugin/json_text.h"

namespace gpuslice::plugin {
namespace {

using Json = nlohmann::json;

// Returns what `read` finds in the object at `path`.
template <class T, class Read>
absl::StatusOr<T> ReadObject(ApiServer& api, const std::string& path, const std::stop_token& stop,
                             Read read) try {
  std::string text;
  RETURN_IF_ERROR(api.Get(path, stop, [&](std::string_view line) {
    text += line;
    return absl::OkStatus();
  }));
  return read(Json::parse(text));
} catch (const Json::exception& error) {
  return absl::DataLossError(absl::StrCat("the API server's answer is unreadable: ", error.what()));
}

// A Job counts an evicted pod as failed, unless it says otherwise. Half of its retries are left for
// its own failures, even if all its pods are evicted.
bool CanSpareAPod(const Json& job) {
  const Json& spec = job.at("spec");
  if (spec.contains("podFailurePolicy")) {
    // The first rule that matches decides, and a container that never ran matches no exit code.
    for (const Json& rule : spec.at("podFailurePolicy").at("rules")) {
      for (const Json& condition : rule.value("onPodConditions", Json::array())) {
        if (rule.at("action") != "Ignore") return false;
        if (condition.at("type") == "DisruptionTarget") return true;
      }
    }
    return false;
  }
  const Json status = job.value("status", Json::object());
  const int64_t at_stake = status.value("failed", 0) + std::max(status.value("active", 0), 1);
  return !spec.contains("backoffLimitPerIndex") && 2 * at_stake <= spec.value("backoffLimit", 0);
}

}  // namespace

absl::StatusOr<int> ReadAllocatable(ApiServer& api, const std::string& node_name,
                                    const std::string& resource, const std::stop_token& stop) {
  auto read = [&](const Json& node) -> absl::StatusOr<int> {
    const std::string text = node.at("status").at("allocatable").value(resource, "0");
    const bool thousands = text.ends_with('k');  // The canonical form of 1000 is "1k".
    int count = 0;
    if (absl::SimpleAtoi(thousands ? text.substr(0, text.size() - 1) + "000" : text, &count)) {
      return count;
    }
    return absl::DataLossError(absl::StrCat(Quote(text), " is not a count of tokens"));
  };
  absl::StatusOr<int> count =
      ReadObject<int>(api, "/api/v1/nodes/" + UrlPart(node_name), stop, read);
  RETURN_IF_ERROR(Annotate(count.status(), "cannot read the node's status"));
  return count;
}

absl::Status CheckReplaceable(ApiServer& api, const Pod& pod, const std::stop_token& stop) {
  auto refuse = [](const std::string& why) { return absl::FailedPreconditionError(why); };
  const std::string& kind = pod.controller.kind;
  if (kind.empty()) return refuse("it has no controller that would replace it");
  if (kind != "apps/ReplicaSet" && kind != "apps/StatefulSet" && kind != "batch/Job" &&
      kind != "ReplicationController") {
    return refuse(absl::StrCat("its controller, a ", Quote(kind),
                               ", is not known to replace it on another node"));
  }
  if (pod.pinned) return refuse("its spec names this node");
  if (kind != "batch/Job") return absl::OkStatus();
  const absl::StatusOr<bool> can_spare =
      ReadObject<bool>(api,
                       absl::StrCat("/apis/batch/v1/namespaces/", UrlPart(pod.name_space), "/jobs/",
                                    UrlPart(pod.controller.name)),
                       stop, CanSpareAPod);
  RETURN_IF_ERROR(Annotate(can_spare.status(), "cannot read its Job"));
  if (*can_spare) return absl::OkStatus();
  return refuse(
      "its Job would count that as a failure; raise backoffLimit, or ignore DisruptionTarget in "
      "podFailurePolicy");
}

absl::Status Evict(ApiServer& api, const Pod& pod, bool dry_run, const std::stop_token& stop) {
  const Json eviction = {{"apiVersion", "policy/v1"},
                         {"kind", "Eviction"},
                         {"metadata", {{"name", pod.name}, {"namespace", pod.name_space}}},
                         {"deleteOptions", {{"preconditions", {{"uid", pod.uid}}}}}};
  const std::string path =
      absl::StrCat("/api/v1/namespaces/", UrlPart(pod.name_space), "/pods/", UrlPart(pod.name),
                   "/eviction", dry_run ? "?dryRun=All" : "");
  return Annotate(api.Post(path, JsonText(eviction), stop), "the eviction failed");
}

}  // namespace gpuslice::plugin
