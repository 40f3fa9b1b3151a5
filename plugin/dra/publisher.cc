#include "plugin/dra/publisher.h"

#include "common/text.h"
#include "plugin/kube/api_objects.h"

namespace gpuslice::plugin {

Publisher::Publisher(ApiServer& api, std::string node_name, DeviceOptions options,
                     ReadStatus read_status)
    : api_(api),
      node_name_(std::move(node_name)),
      read_status_(std::move(read_status)),
      name_(absl::StrCat(node_name_, "-", options.domain)),
      path_(absl::StrCat(kResourceApi, "/resourceslices/", UrlPart(name_))),
      watch_(api,
             absl::StrCat(kResourceApi, "/resourceslices?fieldSelector=metadata.name%3D",
                          UrlPart(name_), "&"),
             "the node's ResourceSlice"),
      options_(std::move(options)) {}

absl::Status Publisher::LearnCluster(const std::stop_token& stop) {
  auto read_uid = [](const Json& node) -> std::string { return node.at("metadata").at("uid"); };
  ASSIGN_OR_RETURN(node_uid_, ReadObject<std::string>(api_, "/api/v1/nodes/" + UrlPart(node_name_),
                                                      stop, read_uid));
  auto is_faulty = [](const Json& version) {
    return version.at("gitVersion").get<std::string>().starts_with("v1.34.");
  };
  ASSIGN_OR_RETURN(options_.placeholders, ReadObject<bool>(api_, "/version", stop, is_faulty));
  return absl::OkStatus();
}

// Without the gate, the API server drops the fields and says nothing.
absl::Status Publisher::CheckFeatureGate(const Json& slice, const std::stop_token& stop) try {
  ASSIGN_OR_RETURN(const std::string stored,
                   api_.Apply(path_, JsonText(slice), /*dry_run=*/true, stop));
  if (ParseJson(stored).at("spec").at("devices").at(0).value("allowMultipleAllocations", false))
    return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the feature gate DRAConsumableCapacity is off, so each claim would take a whole GPU; turn "
      "it on in the API server, the scheduler and the kubelets, or use mode=deviceplugin");
} catch (const Json::exception& error) {
  return Unreadable(error);
}

absl::Status Publisher::Publish(const std::stop_token& stop) {
  const Lock lock(mutex_);
  ASSIGN_OR_RETURN(const v1::Status status, read_status_());
  if (status.gpus().empty()) return absl::OkStatus();  // The agent has yet to load the driver.
  if (lost_.exchange(false)) published_.reset();
  if (!published_) RETURN_IF_ERROR(LearnCluster(stop));
  const Json devices = PlanDevices(status, options_);
  if (published_.has_value() && devices == *published_) return absl::OkStatus();
  const Json owner = {
      {"apiVersion", "v1"}, {"kind", "Node"}, {"name", node_name_}, {"uid", node_uid_}};
  const Json slice = {
      {"apiVersion", "resource.k8s.io/v1"},
      {"kind", "ResourceSlice"},
      {"metadata", {{"name", name_}, {"ownerReferences", Json::array({owner})}}},
      {"spec",
       {{"driver", options_.domain},
        {"nodeName", node_name_},
        {"pool", {{"name", node_name_}, {"generation", 1}, {"resourceSliceCount", 1}}},
        {"devices", devices}}}};
  if (!std::exchange(published_, std::nullopt)) RETURN_IF_ERROR(CheckFeatureGate(slice, stop));
  RETURN_IF_ERROR(Annotate(api_.Apply(path_, JsonText(slice), /*dry_run=*/false, stop).status(),
                           "cannot publish the node's ResourceSlice"));
  published_ = devices;
  return absl::OkStatus();
}

absl::Status Publisher::Follow(const std::stop_token& stop, const std::function<void()>& on_loss) {
  auto note = [&](bool gone) {
    if (!gone) return;
    lost_ = true;
    on_loss();
  };
  return watch_.Follow(stop, {[&](const Json& items) { note(items.empty()); },
                              [&](const Json&, bool deleted) { note(deleted); }});
}

}  // namespace gpuslice::plugin
