#include "plugin/deviceplugin/kubelet.h"

#include <algorithm>
#include <chrono>

#include "base/mutex.h"
#include "common/kubelet_dirs.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "protos/pod_resources.grpc.pb.h"
#include "protos/rpc.h"

namespace gpuslice::plugin {
namespace {

class LocalKubelet : public Kubelet {
 public:
  LocalKubelet(const fs::path& dir, std::string domain)
      : checkpoint_(DevicePluginDir(dir) / "kubelet_internal_checkpoint"),
        domain_(std::move(domain)),
        lister_(UnixChannel(dir / "pod-resources/kubelet.sock")) {}

  absl::StatusOr<std::vector<Grant>> Grants() override {
    ASSIGN_OR_RETURN(std::string text, ReadFile(checkpoint_));
    const Lock lock(mutex_);
    if (!grants_.ok() || text != text_) {
      grants_ = ParseCheckpoint(text, domain_);
      text_ = std::move(text);
    }
    return grants_;
  }

  absl::StatusOr<std::vector<ListedPod>> ListPods() override {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(2));
    ::v1::ListPodResourcesResponse response;
    RETURN_IF_ERROR(Annotate(FromGrpc(lister_.List(&context, {}, &response)),
                             "cannot list the kubelet's pods"));
    std::vector<ListedPod> pods;
    for (const ::v1::PodResources& pod : response.pod_resources()) {
      pods.push_back({pod.namespace_(), pod.name()});
      for (const ::v1::ContainerResources& container : pod.containers()) {
        Tokens& tokens = pods.back().containers[container.name()];
        for (const ::v1::ContainerDevices& devices : container.devices()) {
          if (devices.resource_name() != ResourceName(domain_)) continue;
          tokens.insert(devices.device_ids().begin(), devices.device_ids().end());
        }
      }
    }
    std::ranges::sort(pods);
    return pods;
  }

 private:
  const fs::path checkpoint_;
  const std::string domain_;
  ::v1::PodResourcesLister::Stub lister_;
  Mutex mutex_;
  // The checkpoint as last read, and parsed. Its time stamp is too coarse to show every change.
  std::string text_ GPUSLICE_GUARDED_BY(mutex_);
  absl::StatusOr<std::vector<Grant>> grants_ GPUSLICE_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Kubelet> ConnectToKubelet(const fs::path& kubelet_dir, const std::string& domain) {
  return std::make_unique<LocalKubelet>(kubelet_dir, domain);
}

}  // namespace gpuslice::plugin
