#include "plugin/kube/watch.h"

#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice::plugin {

absl::Status Watch::Follow(const std::stop_token& stop, const Handlers& handlers) {
  if (version_.empty()) {
    // Version 0 is served from the API server's cache, which spares etcd a scan of every object.
    auto take = [&](std::string_view line) { return TakeList(line, handlers); };
    RETURN_IF_ERROR(Annotate(api_.Get(query_ + "0", stop, take), "cannot list " + what_));
  }
  const absl::Status status =
      api_.Get(absl::StrCat(query_, UrlPart(version_), "&watch=1&allowWatchBookmarks=1"), stop,
               [&](std::string_view line) { return TakeEvent(line, handlers); });
  if (!status.ok() && !absl::IsUnavailable(status)) version_.clear();
  return Annotate(status, "cannot watch " + what_);
}

absl::Status Watch::TakeList(std::string_view line, const Handlers& handlers) try {
  const Json list = ParseJson(line);
  const std::string version = list.at("metadata").at("resourceVersion");
  handlers.listed(list.at("items"));
  version_ = version;
  return absl::OkStatus();
} catch (const Json::exception& error) {
  return Unreadable(error);
}

absl::Status Watch::TakeEvent(std::string_view line, const Handlers& handlers) try {
  const Json event = ParseJson(line);
  const Json& type = event.at("type");
  const Json& object = event.at("object");
  if (type == "ERROR") return absl::AbortedError(object.value("message", "unknown error"));
  version_ = object.at("metadata").at("resourceVersion");
  if (type != "BOOKMARK") handlers.changed(object, type == "DELETED");
  return absl::OkStatus();
} catch (const Json::exception& error) {
  return Unreadable(error);
}

}  // namespace gpuslice::plugin
