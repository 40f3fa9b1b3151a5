#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "client/wire.h"

namespace gpuslice::shim {

// Returns a number that is neither 0 nor guessable.
uint64_t RandomToken();

// This process's one connection to the agent, and its own record of what it holds, from which it
// declares itself to an agent that has restarted. Thread-safe.
//
// While the agent is away, a request for something waits for it; news for it doesn't, but goes
// with the next declaration. Once the slice has ended, requests return nullopt.
class Connection {
 public:
  // Waits for the agent. Returns null, having said why, if there is no slice.
  static std::unique_ptr<Connection> Open(std::string directory);

  ~Connection();

  const std::vector<std::string>& gpu_uuids() const { return gpu_uuids_; }
  bool arena() const { return arena_; }
  uint64_t token() const { return token_; }

  // Chunks in the answer are held from then on, until each grant of them is returned.
  std::optional<wire::Message> Ask(wire::Message request);
  void Tell(wire::Message news);

  void Return(size_t gpu, std::span<const wire::Entry> chunks);
  // Adds `change` to the process's loans, and returns the agent's flags.
  uint32_t Settle(size_t gpu, const wire::Loans& change);

  void SetGauges(size_t gpu, Bytes unused, Bytes cached) {
    std::atomic_ref(gauges_->gpus[gpu].unused).store(unused, std::memory_order_relaxed);
    std::atomic_ref(gauges_->gpus[gpu].cached).store(cached, std::memory_order_relaxed);
  }

  // Returns whether the agent asked for cached chunks within `timeout`. It also connects again
  // after a restart, so that an idle process is known to the new agent.
  bool AwaitRecall(std::chrono::milliseconds timeout);

  // Call these around fork. The child must not keep its parent's connection open.
  void BeforeFork() { fd_mutex_.lock(); }
  void AfterFork(bool in_child);

 private:
  struct Held {
    size_t gpu = 0;
    Bytes size = 0;
    int grants = 0;
    bool taken = false;  // As opposed to imported or opened.
  };

  explicit Connection(std::string directory) : directory_(std::move(directory)) {}

  // These need `mutex_`.
  bool Connect();
  bool Declare();
  void Disconnect();
  std::optional<wire::Message> Exchange(wire::Message& request, std::span<const int> fds = {});
  bool TellAbout(wire::Op op, size_t gpu, std::span<const wire::Entry> chunks, uint32_t flags = 0);
  void Record(const wire::Message& request, const wire::Message& answer);
  // Returns false if the slice has ended. Unlocks while it sleeps.
  bool AwaitAgent(std::unique_lock<std::mutex>& lock);

  const std::string directory_;
  const uint64_t token_ = RandomToken();
  // Set by the first connection.
  std::vector<std::string> gpu_uuids_;
  bool arena_ = false;
  UniqueFd gauges_fd_;
  wire::Gauges* gauges_ = nullptr;

  std::mutex mutex_;     // Held for one exchange, which waits for no other process.
  std::mutex fd_mutex_;  // Also held, after `mutex_`, while these two change:
  UniqueFd socket_;
  std::shared_ptr<UniqueFd> recalls_;
  bool ended_ = false;
  bool was_refused_ = false;
  std::chrono::milliseconds idle_pause_{0};  // Between AwaitRecall's tries to connect.
  wire::Buffer buffer_;
  wire::Loans loans_[wire::kMaxGpus];
  std::unordered_map<uint64_t, Held> held_;
  std::deque<wire::Message> untold_;
};

}  // namespace gpuslice::shim
