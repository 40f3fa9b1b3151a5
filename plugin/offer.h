#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace gpuslice::plugin {

// The device list: every token, and whether it is healthy.
using Offer = std::map<std::string, bool>;

struct TokenCount {
  int offered = 0;
  int withdrawn = 0;
};

// Hands the latest offer to the streams that send it to the kubelet. Thread-safe.
class OfferBoard {
 public:
  // Has the streams send `offer`, unless it is the one they sent last.
  void Publish(const Offer& offer) {
    const absl::MutexLock lock(&mutex_);
    if (offer == offer_) return;
    offer_ = offer;
    ++edition_;
  }

  // Has the streams send the offer again, which makes the kubelet write its checkpoint.
  void Resend() {
    const absl::MutexLock lock(&mutex_);
    ++edition_;
  }

  // Returns the offer once there is an edition after `seen`, which starts at 0 and is updated.
  std::optional<Offer> Next(uint64_t& seen, absl::Duration patience) {
    auto fresh = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return edition_ != seen; };
    const absl::MutexLock lock(&mutex_);
    if (!mutex_.AwaitWithTimeout(absl::Condition(&fresh), patience)) return std::nullopt;
    seen = edition_;
    return offer_;
  }

  TokenCount Count() const {
    const absl::MutexLock lock(&mutex_);
    const auto offered = std::ranges::count(offer_, true, &Offer::value_type::second);
    return {static_cast<int>(offered), static_cast<int>(std::ssize(offer_) - offered)};
  }

 private:
  mutable absl::Mutex mutex_;
  Offer offer_ ABSL_GUARDED_BY(mutex_);
  uint64_t edition_ ABSL_GUARDED_BY(mutex_) = 1;
};

}  // namespace gpuslice::plugin
