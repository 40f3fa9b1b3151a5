#pragma once

#include <algorithm>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/mutex.h"

namespace gpuslice::plugin {

// Remembers for how long the API server wants no request for a resource. Other resources go on,
// because a refused eviction also has a Retry-After. Thread-safe.
class RetryAfter {
 public:
  void Note(const std::string& path, absl::Time now, absl::Duration wait) {
    const Lock lock(mutex_);
    std::erase_if(until_, [&](const auto& entry) { return entry.second <= now; });
    if (wait > absl::ZeroDuration()) until_[Resource(path)] = now + std::min(wait, kLongest);
  }

  // Returns UNAVAILABLE while a request for `path` must not be sent.
  absl::Status Check(const std::string& path, absl::Time now) {
    const Lock lock(mutex_);
    const auto at = until_.find(Resource(path));
    if (at == until_.end() || at->second <= now) return absl::OkStatus();
    return absl::UnavailableError("the API server has asked for a pause before the next try");
  }

 private:
  static constexpr absl::Duration kLongest = absl::Minutes(2);

  static std::string Resource(const std::string& path) { return path.substr(0, path.find('?')); }

  Mutex mutex_;
  std::map<std::string, absl::Time> until_ GPUSLICE_GUARDED_BY(mutex_);
};

}  // namespace gpuslice::plugin
