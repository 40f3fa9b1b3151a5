#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <unordered_map>

#include "absl/synchronization/mutex.h"
#include "agent/host.h"
#include "agent/keeper/channel.h"

namespace gpuslice::keeper {

// The agent's side: it has what the keeper should hold, and keeps any keeper that runs in step.
// Thread-safe.
//
// Changes reach the keeper in order, and once sent they outlive the agent. So whenever the agent
// dies, the keeper has a state that the agent once had, unless the agent had given it up. A seal
// tells the two apart: a memfd in the keeper, which the agent can empty without the keeper's help.
class Link {
 public:
  // A keeper that takes longer than `patience` is killed, as it keeps freed memory from being free.
  Link(fs::path state_dir, const Host& host, std::chrono::milliseconds patience);

  // Returns what the last agent left, if it is sealed. Call it first; the keeper goes on holding it
  // until Maintain.
  Entries Fetch();
  // Fills a keeper that is new to this agent, and notices one that has gone. Call it often.
  void Maintain();
  // Leaves the keeper as it is from now on, for the next agent.
  void Detach();
  bool in_step() const { return in_step_; }

  // These queue a change. `fd` must stay open until its key is replaced or erased, and Settle has
  // returned.
  void Put(const std::string& key, std::string value, int fd = -1);
  void Erase(const std::string& key);
  // Sends the changes so far.
  void Flush();
  // Returns once the keeper has closed every fd that was erased.
  void Settle();

 private:
  struct Wanted {
    std::string value;
    int fd = -1;
  };

  // Returns what the keeper has.
  std::optional<Entries> Connect() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Fill() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void GiveUp() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const fs::path state_dir_;
  const Host& host_;
  const std::chrono::milliseconds patience_;

  absl::Mutex mutex_;
  std::unordered_map<std::string, Wanted> wanted_ ABSL_GUARDED_BY(mutex_);
  std::optional<Channel> channel_ ABSL_GUARDED_BY(mutex_);
  std::optional<ProcessId> process_ ABSL_GUARDED_BY(mutex_);
  UniqueFd seal_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::string> found_ ABSL_GUARDED_BY(mutex_);  // The keys that it had at Connect.
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;            // It has yet to confirm closing an fd.
  bool detached_ ABSL_GUARDED_BY(mutex_) = false;
  Time next_try_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> in_step_ = false;  // Written under `mutex_`.
};

}  // namespace gpuslice::keeper
