#pragma once

#include <map>
#include <set>
#include <span>

#include "absl/synchronization/mutex.h"
#include "agent/card.h"
#include "agent/events.h"
#include "agent/host.h"
#include "agent/slice.h"

namespace gpuslice {

// Compares the books with NVML. Each slice checks its own processes; this finds out whose the
// others are, and what nobody accounts for.
class Watchdog {
 public:
  struct Tenant {
    Slice* slice;
    ProcessId owner;  // The process whose descendants are the slice's, if any.
  };
  struct Findings {
    Bytes unaccounted = 0;
    int strangers = 0;  // Processes with no slice on the GPU.
    int64_t kills = 0;  // Of those.
  };

  // With `kill_strangers`, a process in a pod that uses a GPU without a slice is killed.
  Watchdog(const Host& host, Events& events, bool kill_strangers)
      : host_(host), events_(events), kill_strangers_(kill_strangers) {}

  // One round for one GPU. Call it from one thread.
  void Check(const Card& card, std::span<const Tenant> tenants);

  // Thread-safe.
  Findings FindingsOn(const Card& card) const;

 private:
  struct Stranger {
    Time since;
    bool handled = false;
  };

  Slice* FindHome(pid_t pid, const Card& card, std::span<const Tenant> tenants) const;
  // Returns whether it killed the process.
  bool Confront(pid_t pid, Bytes used, const Card& card);

  const Host& host_;
  Events& events_;
  const bool kill_strangers_;
  std::map<const Card*, std::set<pid_t>> seen_;  // In the last round's sample.
  std::map<const Card*, std::map<pid_t, Stranger>> strangers_;

  mutable absl::Mutex mutex_;
  std::map<const Card*, Findings> findings_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpuslice
