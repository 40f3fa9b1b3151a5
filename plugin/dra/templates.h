#pragma once

#include <set>
#include <string>

#include "base/mutex.h"
#include "plugin/kube/watch.h"

namespace gpuslice::plugin {

// Keeps a ResourceClaimTemplate in every namespace, from which the chart's admission policies make
// the claims of one-line requests. One of these serves the cluster. Each method is for one thread.
class TemplateKeeper {
 public:
  TemplateKeeper(ApiServer& api, std::string domain);

  // Each calls `on_change` when Sync may have work.
  absl::Status FollowNamespaces(const std::stop_token& stop,
                                const std::function<void()>& on_change);
  absl::Status FollowTemplates(const std::stop_token& stop, const std::function<void()>& on_change);

  absl::Status Sync(const std::stop_token& stop);

 private:
  // One field of the metadata of all the objects that a Watch shows.
  struct Names {
    Watch::Handlers Mirror(const char* field, const std::function<void()>& on_change);
    std::set<std::string> Get();

    Mutex mutex;
    std::set<std::string> names GPUSLICE_GUARDED_BY(mutex);
  };

  ApiServer& api_;
  const std::string domain_;
  Watch namespace_watch_;
  Watch template_watch_;
  Names namespaces_;  // Those that aren't ending.
  Names served_;
};

}  // namespace gpuslice::plugin
