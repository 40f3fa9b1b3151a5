#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "plugin/kube/api_server.h"
#include "plugin/kube/json_text.h"
#include "plugin/testing/fakes.h"

namespace gpuslice::plugin {

// An API server for tests, whose pods are those of a FakePods. A pod's name is its UID.
class FakeCluster : public ApiServer {
 public:
  explicit FakeCluster(FakePods& pods) : pods_(pods) {
    Put("/api/v1/nodes/node", R"({"metadata": {"name": "node"}, "spec": {}})");
  }

  Json& Put(const std::string& path, const std::string& json) {
    Json& object = objects[path] = Json::parse(json);
    object["metadata"]["resourceVersion"] = std::to_string(++version_);
    return object;
  }

  absl::Status Get(const std::string& url, const std::stop_token&,
                   const LineHandler& on_line) override {
    if (!error.ok()) return error;
    const std::string path = url.substr(0, url.find('?'));
    if (objects.contains(path)) return on_line(objects[path].dump());
    if (path.find("/jobs/") != path.npos) return absl::FailedPreconditionError("not found");
    const std::string kind = path.substr(path.rfind('/')) + "/";
    Json list = {{"metadata", Json::object()}, {"items", Json::array()}};
    for (const auto& [key, object] : objects) {
      const bool everywhere = path.find("/namespaces/") == path.npos;
      if (everywhere ? key.find(kind) != key.npos : key.starts_with(path + "/"))
        list["items"].push_back(object);
    }
    return on_line(list.dump());
  }

  absl::Status Post(const std::string& path, const std::string& json,
                    const std::stop_token&) override {
    if (!error.ok()) return error;
    const Json eviction = Json::parse(json);
    const std::string uid = eviction.at("deleteOptions").at("preconditions").at("uid");
    if (refusals.contains(uid)) return refusals[uid];
    if (path.ends_with("?dryRun=All")) return absl::OkStatus();
    on_evict();
    evicted.push_back(uid);
    if (eviction.at("deleteOptions").value("gracePeriodSeconds", 30) == 0) forced.insert(uid);
    pods_.pods.at(uid).ending = true;
    return absl::OkStatus();
  }

  absl::Status Patch(const std::string& path, const std::string& json,
                     const std::stop_token&) override {
    if (!error.ok()) return error;
    std::exchange(before_next_patch, [] {})();
    ++patches;
    const Json patch = Json::parse(json);
    if (path.find("/pods/") != path.npos) {
      Pod& pod = pods_.pods.at(patch.at("metadata").at("uid"));
      Json annotations = pod.annotations;
      annotations.merge_patch(patch.at("metadata").at("annotations"));
      pod.annotations = annotations;
      pod.has_deadline |= patch.contains(Json::json_pointer("/spec/activeDeadlineSeconds"));
      return absl::OkStatus();
    }
    if (!objects.contains(path)) return absl::FailedPreconditionError("not found");
    Json object = objects[path];
    const Json version = object["metadata"]["resourceVersion"];
    object.merge_patch(patch);
    if (object["metadata"]["resourceVersion"] != version) return absl::AbortedError("conflict");
    Put(path, object.dump());
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Apply(const std::string& path, const std::string& json, bool dry_run,
                                    const std::stop_token&) override {
    if (!error.ok()) return error;
    Json object = Json::parse(json);
    on_apply(object);
    patches += dry_run ? 0 : 1;
    return (dry_run ? object : Put(path, object.dump())).dump();
  }

  Json& node() { return objects["/api/v1/nodes/node"]; }

  // Each as kubectl shows it.
  std::set<std::string> Taints() {
    std::set<std::string> taints;
    for (const Json& taint : node()["spec"].value("taints", Json())) {
      taints.insert(absl::StrCat(taint.value("key", ""), "=", taint.value("value", ""), ":",
                                 taint.value("effect", "")));
    }
    return taints;
  }

  std::map<std::string, Json> objects;           // By path.
  std::map<std::string, absl::Status> refusals;  // Of evictions, by UID.
  absl::Status error;
  std::function<void(Json&)> on_apply = [](Json&) {};
  std::function<void()> on_evict = [] {};
  std::function<void()> before_next_patch = [] {};
  std::vector<std::string> evicted;
  std::set<std::string> forced;  // Those of them that had no time to stop.
  int patches = 0;

 private:
  FakePods& pods_;
  int version_ = 0;
};

}  // namespace gpuslice::plugin
