#pragma once

#include <condition_variable>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "base/mutex.h"
#include "plugin/deviceplugin/grant.h"
#include "plugin/slices/token_count.h"

namespace gpuslice::plugin {

// The device list. No token is ever unhealthy: the scheduler would preempt pods to make up for it,
// and the kubelet would fail those that were scheduled before the node's status showed it.
using Offer = Tokens;

// Hands the latest offer to the streams that send it to the kubelet. Thread-safe.
class OfferBoard {
 public:
  // Has the streams send `offer`, unless it is the one they sent last.
  void Publish(const Offer& offer, int unusable) {
    const Lock lock(mutex_);
    unusable_ = unusable;
    if (offer == offer_) return;
    offer_ = offer;
    ++edition_;
    published_.notify_all();
  }

  // Has the streams send the offer again, which makes the kubelet write its checkpoint.
  void Resend() {
    const Lock lock(mutex_);
    ++edition_;
    published_.notify_all();
  }

  // Returns the offer once there is an edition after `seen`, which starts at 0 and is updated.
  std::optional<Offer> Next(uint64_t& seen, absl::Duration patience) {
    auto fresh = [&]() GPUSLICE_REQUIRES(mutex_) { return edition_ != seen; };
    const Lock lock(mutex_);
    if (!published_.wait_for(mutex_, absl::ToChronoNanoseconds(patience), fresh))
      return std::nullopt;
    seen = edition_;
    return offer_;
  }

  TokenCount Count() const {
    const Lock lock(mutex_);
    return {static_cast<int>(offer_.size()), unusable_};
  }

 private:
  mutable Mutex mutex_;
  std::condition_variable_any published_;
  Offer offer_ GPUSLICE_GUARDED_BY(mutex_);
  int unusable_ GPUSLICE_GUARDED_BY(mutex_) = 0;
  uint64_t edition_ GPUSLICE_GUARDED_BY(mutex_) = 1;
};

}  // namespace gpuslice::plugin
