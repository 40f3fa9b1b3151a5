#pragma once

#include <functional>
#include <string>

#include "plugin/kube/api_server.h"
#include "plugin/kube/json_text.h"

namespace gpuslice::plugin {

// Follows a list of the API server's objects. Not thread-safe.
class Watch {
 public:
  // They may throw the errors of Json.
  struct Handlers {
    std::function<void(const Json& items)> listed;
    std::function<void(const Json& object, bool deleted)> changed;
  };

  // `query` is a path that ends in '?' or '&'. `what` names the objects in errors.
  Watch(ApiServer& api, std::string query, std::string what)
      : api_(api), query_(std::move(query) + "resourceVersion="), what_(std::move(what)) {}

  // Lists them if it must, and returns when one watch ends. Call it again and again.
  absl::Status Follow(const std::stop_token& stop, const Handlers& handlers);

 private:
  absl::Status TakeList(std::string_view line, const Handlers& handlers);
  absl::Status TakeEvent(std::string_view line, const Handlers& handlers);

  ApiServer& api_;
  const std::string query_;
  const std::string what_;
  std::string version_;  // Where the next watch starts; empty if a list is needed.
};

}  // namespace gpuslice::plugin
