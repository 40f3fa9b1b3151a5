#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/bytes.h"
#include "base/mutex.h"
#include "protos/agent.pb.h"

namespace gpuslice::plugin {

// Before a slice grows, the scheduler is shown less capacity, and the pods that it had already
// chosen get time to reach the node. Otherwise the slice could take their memory. Thread-safe.
class GrowthNotices {
 public:
  explicit GrowthNotices(std::function<absl::Time()> clock) : clock_(std::move(clock)) {}

  // Returns UNAVAILABLE until the notice has run out; ask again in each pass. It is given by
  // `publish`, which must use CountIn.
  absl::Status Give(const std::string& slice_id, Bytes size,
                    const std::function<absl::Status()>& publish);
  // Withdraws the notices for which the pass wasn't told to wait. Returns whether there were any.
  bool EndPass();

  // Returns what `read` does, with each slice at the size in its notice.
  absl::StatusOr<v1::Status> CountIn(const std::function<absl::StatusOr<v1::Status>()>& read) const;
  // Call it for a pod that has yet to start. While more keep coming, the scheduler is behind.
  void NoteArrival();

  // Until the next one runs out.
  absl::Duration TimeLeft() const;
  void AwaitEnd(const std::string& slice_id, absl::Duration patience);

 private:
  struct Notice {
    Bytes size = 0;
    absl::Time published = absl::InfiniteFuture();
    bool awaited = false;  // In this pass.
  };

  absl::Time EndOf(const Notice& notice) const GPUSLICE_REQUIRES(mutex_);

  const std::function<absl::Time()> clock_;
  mutable Mutex mutex_;
  std::condition_variable_any ended_;
  std::map<std::string, Notice> notices_ GPUSLICE_GUARDED_BY(mutex_);  // By slice id.
  absl::Time last_arrival_ GPUSLICE_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace gpuslice::plugin
