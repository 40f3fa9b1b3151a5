#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <string>

#include "base/mutex.h"
#include "plugin/kube/pod.h"
#include "plugin/kube/watch.h"

namespace gpuslice::plugin {

// A copy of one node's pods. While the API server is away it keeps what it last knew.
class PodCache : public PodSource {
 public:
  PodCache(ApiServer& api, const std::string& node_name, std::string resource)
      : watch_(api, "/api/v1/pods?fieldSelector=spec.nodeName%3D" + UrlPart(node_name) + "&",
               "the node's pods"),
        resource_(std::move(resource)) {}

  std::optional<Pod> Find(const std::string& uid, absl::Duration patience) override;
  std::optional<Pods> All() override;

  // Follows the API server until one watch ends, and passes on each Pod that is new or differs.
  // Call it again and again, from one thread.
  using Listener = std::function<void(const Pod&)>;
  absl::Status Follow(const std::stop_token& stop, const Listener& on_change);

 private:
  void TakeList(const Json& items, const Listener& on_change);
  void TakeChange(const Json& object, bool deleted, const Listener& on_change);

  Watch watch_;
  const std::string resource_;
  Mutex mutex_;
  std::condition_variable_any changed_;
  bool listed_ GPUSLICE_GUARDED_BY(mutex_) = false;
  std::map<std::string, Pod> pods_ GPUSLICE_GUARDED_BY(mutex_);  // By the API server's UID.
};

}  // namespace gpuslice::plugin
