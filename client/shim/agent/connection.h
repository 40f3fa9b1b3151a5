#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/mutex.h"
#include "client/shim/agent/compute_link.h"
#include "client/shim/agent/usage_meter.h"
#include "client/shim/support/private_fd.h"
#include "protocol/wire.h"

namespace gpuslice::shim {

// Returns a number that is neither 0 nor guessable.
uint64_t RandomToken();

struct Answer {
  wire::Head head;
  std::vector<wire::Entry> entries;
  std::string text;
  std::vector<PrivateFd> fds;
};

// This process's one connection to the agent, and its own record of what it holds, from which it
// declares itself to an agent that has restarted. Thread-safe.
//
// While the agent is away, a request for something waits for it; news for it doesn't, but goes
// with the next declaration. Once the slice has ended, requests return nullopt.
class Connection {
 public:
  // Waits for the agent. Returns null, having said why, if it can't connect; `for_good` is then
  // whether a later try would fail too.
  static std::unique_ptr<Connection> Open(std::string directory, bool& for_good);

  const std::vector<std::string>& gpu_uuids() const { return gpu_uuids_; }
  bool arena() const { return arena_; }
  uint64_t token() const { return token_; }
  // Changes when the connection is lost, and when the agent says wire::kUnsettled. Either way the
  // memory of an open loan may have gone to somebody else.
  uint64_t epoch() const { return epoch_; }
  // False if the agent has said nothing of the kind since it last said that the slice has room.
  bool MayBeOverLimit(size_t gpu) const { return may_be_over_[gpu]; }

  // Chunks in the answer are held from then on, until each grant of them is returned.
  std::optional<Answer> Ask(wire::Message request);
  void Tell(wire::Message news);

  // Counts one more grant of chunks that are held.
  void Retain(std::span<const wire::Entry> chunks);
  void Return(size_t gpu, std::span<const wire::Entry> chunks);
  // Adds `change` to the process's loans, and returns the agent's flags. See wire::kAnnounced.
  uint32_t Settle(size_t gpu, const wire::Loans& change, bool announced = false);
  // See wire::kSuspended.
  void SetSuspended(bool suspended);
  // See wire::Op::kWatch. `fd` must stay open; -1 is none.
  void Watch(int fd);

  UsageMeter& meter() { return meter_; }
  const ComputeLink& compute() const { return compute_; }
  // The pipe directory of the MPS server that this process is to use, or -1.
  int mps_directory() const { return mps_directory_.get(); }

  // Returns the orders that arrive within `timeout`. It also connects again after a restart, so
  // that an idle process is known to the new agent.
  std::vector<wire::Order> AwaitOrders(std::chrono::milliseconds timeout);

 private:
  struct Held {
    size_t gpu = 0;
    Bytes size = 0;
    int grants = 0;
    bool taken = false;  // As opposed to imported or opened.
  };

  explicit Connection(std::string directory) : directory_(std::move(directory)) {}

  bool Connect() GPUSLICE_REQUIRES(mutex_);
  void NoteRefusal(wire::Result result) GPUSLICE_REQUIRES(mutex_);
  bool ShareComputePage() GPUSLICE_REQUIRES(mutex_);
  bool Declare() GPUSLICE_REQUIRES(mutex_);
  void Disconnect() GPUSLICE_REQUIRES(mutex_);
  std::optional<Answer> Exchange(wire::Message& request, std::span<const int> fds = {})
      GPUSLICE_REQUIRES(mutex_);
  std::optional<Answer> Receive() GPUSLICE_REQUIRES(mutex_);
  std::optional<Answer> TellLoans(size_t gpu, bool announced) GPUSLICE_REQUIRES(mutex_);
  bool TellWatch(int fd) GPUSLICE_REQUIRES(mutex_);
  bool TellAbout(wire::Op op, size_t gpu, std::span<const wire::Entry> chunks, uint32_t flags = 0)
      GPUSLICE_REQUIRES(mutex_);
  void Record(const wire::Message& request, const Answer& answer) GPUSLICE_REQUIRES(mutex_);
  // Returns false if the slice has ended, or the process has no fd for it. Unlocks while it sleeps.
  bool AwaitAgent() GPUSLICE_REQUIRES(mutex_);

  const std::string directory_;
  const uint64_t token_ = RandomToken();
  // Set by the first connection.
  std::vector<std::string> gpu_uuids_;
  bool arena_ = false;
  PrivateFd mps_directory_;

  UsageMeter meter_;
  ComputeLink compute_;
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<bool> may_be_over_[wire::kMaxGpus] = {};

  Mutex mutex_;  // Held for one exchange, which waits for no other process.
  PrivateFd socket_ GPUSLICE_GUARDED_BY(mutex_);
  std::shared_ptr<PrivateFd> orders_ GPUSLICE_GUARDED_BY(mutex_);
  bool out_of_fds_ GPUSLICE_GUARDED_BY(mutex_) = false;  // At the last try to connect.
  bool ended_ GPUSLICE_GUARDED_BY(mutex_) = false;
  bool was_refused_ GPUSLICE_GUARDED_BY(mutex_) = false;
  std::chrono::milliseconds idle_pause_ GPUSLICE_GUARDED_BY(mutex_){
      0};  // Between AwaitOrders's tries to connect.
  wire::Buffer buffer_ GPUSLICE_GUARDED_BY(mutex_);
  wire::Loans loans_[wire::kMaxGpus] GPUSLICE_GUARDED_BY(mutex_);
  bool announced_[wire::kMaxGpus] GPUSLICE_GUARDED_BY(
      mutex_) = {};  // Since the slice was last known to be within its size.
  bool suspended_ GPUSLICE_GUARDED_BY(mutex_) = false;
  std::set<int> watches_ GPUSLICE_GUARDED_BY(mutex_);
  std::unordered_map<uint64_t, Held> held_ GPUSLICE_GUARDED_BY(mutex_);
  std::deque<wire::Message> untold_ GPUSLICE_GUARDED_BY(mutex_);
};

}  // namespace gpuslice::shim
