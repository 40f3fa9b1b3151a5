#pragma once

#include "absl/status/status.h"
#include "agent/slice/usage_publisher.h"

namespace gpuslice {

// Makes room in a slice: from processes that have ended, from what the others have cached, and by
// growth. It never waits, but says when to try again. Not thread-safe.
class Reclaimer {
 public:
  Reclaimer(const Host& host, Budget& budget, ProcessTable& processes, UsagePublisher& publisher)
      : host_(host), budget_(budget), processes_(processes), publisher_(publisher) {}

  // Returns kOk once what is needed is free in `share`. `flags` are those of the request.
  wire::Result MakeRoom(Share& share, Share::Need need, uint32_t flags, pid_t asking);

  // Returns OK if the slice can shrink to `each` on every GPU. Unavailable means that cached memory
  // has been recalled, so it may shortly; with `last_try` that is a refusal like any other.
  absl::Status MakeRoomToShrink(Bytes each, bool last_try);

  // Copies into the accounts what the processes say that they have cached.
  void ReadGauges();
  // Tells the processes to give back what they have cached.
  void Recall(Share& share);
  // Whether any of them has some, and can be expected to answer.
  bool ExpectsCaches(Share& share) { return ComingBack(share) > share.loans().Protected(); }

 private:
  wire::Result TryToMakeRoom(Share& share, Share::Need need, uint32_t flags, pid_t asking);
  // Returns the most that could become free in a moment with no program freeing anything.
  Bytes ComingBack(Share& share);

  const Host& host_;
  Budget& budget_;
  ProcessTable& processes_;
  UsagePublisher& publisher_;
};

}  // namespace gpuslice
