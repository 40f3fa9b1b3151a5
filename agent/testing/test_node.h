#pragma once

// A Node on the simulated driver, with a clock, processes and NVML figures that tests control.

#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "agent/node/node.h"
#include "keeper/store.h"
#include "sim/install.h"
#include "tests/temp_dir.h"

namespace gpuslice {

using namespace std::chrono_literals;

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename Value>
absl::Status StatusOf(const absl::StatusOr<Value>& result) {
  return result.status();
}

MATCHER(IsOk, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}

MATCHER_P2(FailsWith, code, text, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << status;
  return status.code() == code && status.ToString().find(text) != std::string::npos;
}

// Reads a procfs that it writes itself, and records kills instead of sending them.
class FakeHost : public Host {
 public:
  explicit FakeHost(const fs::path& proc);

  Time Now() const override { return Time(std::chrono::nanoseconds(now_ += tick_)); }
  bool Kill(const ProcessId& process) const override;
  // A FakeProcess gives its pid in its socket's name, and any other peer is the keeper.
  absl::StatusOr<Credentials> PeerOf(int socket) const override;
  static constexpr pid_t kKeeperPid = 99;

  void Advance(std::chrono::nanoseconds by) { now_ += by.count(); }
  // Makes time pass whenever the clock is read, for code that waits.
  void TickOnRead(std::chrono::nanoseconds by) { tick_ = by.count(); }

  // Each start has a later start time, so starting a pid again makes another process.
  void Start(pid_t pid, pid_t parent = 1);
  void End(pid_t pid);
  void Write(const fs::path& file, const std::string& contents) const;
  void PutInPod(pid_t pid) const;
  void MountSlice(pid_t pid, const std::string& id) const;

  mutable std::vector<pid_t> killed;
  std::atomic<bool> unreadable = false;  // Reads of a process's files fail, as with no fd to spare.
  std::atomic<uid_t> peers_user = geteuid();

 private:
  absl::StatusOr<std::string> Read(pid_t pid, const char* file) const override;

  const fs::path root_;
  mutable std::atomic<int64_t> now_ = std::chrono::nanoseconds(1h).count();
  std::atomic<int64_t> tick_ = 0;
  int starts_ = 0;
};

// The simulated machine. NVML lists what FakeProcesses have allocated. One may exist at a time.
struct TestMachine {
  explicit TestMachine(const std::string& spec);
  ~TestMachine();

  TempDir dir;
  sim::Control control;
  std::unique_ptr<Hardware> hardware;
  FakeHost host;
};

// Does over a slice's socket what the shim would, and takes real memory for what it borrows.
class FakeProcess {
 public:
  // What a context takes from the GPU. NVML shows 8 MiB less.
  static constexpr Bytes kContext = 520_MiB;

  // Opens a connection to the slice in `directory`, whose GPUs are `devices`, but says nothing.
  FakeProcess(TestMachine& machine, const fs::path& directory, std::vector<const Device*> devices);
  FakeProcess(const FakeProcess&) = delete;
  ~FakeProcess() { Die(); }

  pid_t pid() const { return pid_; }
  int socket() const { return socket_.get(); }

  void Connect();
  wire::Result Hello(uint64_t token = 1);
  // Connects again, and declares its loans and what it has mapped.
  void Reconnect();
  // States the process's loans unless `head` has some, and keeps the chunks of the answer.
  wire::Result Ask(wire::Head head, const std::string& text = "",
                   std::vector<wire::Entry> entries = {});
  wire::Result Take(Bytes bytes, uint8_t gpu = 0, uint32_t flags = 0);
  wire::Result Return(const std::vector<wire::Entry>& chunks, uint8_t gpu = 0);
  // Makes and commits a named buffer.
  wire::Result Publish(const std::string& name, Bytes bytes, uint8_t gpu = 0);

  wire::Result Borrow(Bytes bytes, uint8_t gpu = 0, uint32_t flags = 0);
  // Closes the open loans, and returns the answer's flags.
  uint32_t Settle(uint8_t gpu = 0);
  // These borrow, allocate and settle.
  wire::Result MakeContext(uint8_t gpu = 0);
  wire::Result Lend(Bytes bytes, uint8_t gpu = 0);
  // Frees what the latest Lend allocated.
  void Repay(uint8_t gpu = 0);
  // Takes memory from the driver without a word. Returns whether there was that much.
  bool Allocate(Bytes bytes, uint8_t gpu = 0);

  // Shares what the latest Lend allocated by an fd, and gives up its own hold.
  std::shared_ptr<void> HandOver(uint8_t gpu = 0);
  // The same as a program without the shim would, for what the latest Allocate took.
  Chunk Hide(uint8_t gpu = 0);
  // Ends the charge for what was handed over and has been closed, as the shim does when recalled.
  void NoticeCloses();

  // From now on NVML charges it for what it has mapped, as when no fd of those chunks is left.
  void Strand();

  void ShowCached(Bytes bytes) { Show({.gpus = {{.unused = bytes, .cached = bytes}}}); }
  void Show(const wire::Gauges& gauges);
  bool Recalled() const;
  // Ends, and leaves its connection open as if the agent had yet to notice.
  void DieUnnoticed();
  // Ends, and leaves the driver's files to a forked child until Die.
  void DieLeavingChild();
  void Die();

  wire::Message answer;  // The latest.
  std::map<uint64_t, UniqueFd> mapped;
  std::vector<wire::Loans> loans;

 private:
  struct Known {
    uint8_t gpu = 0;
    Bytes size = 0;
    bool taken = false;
    bool stranded = false;
  };

  void SendWatch();
  void UpdateNvml(uint8_t gpu);

  TestMachine& machine_;
  const fs::path directory_;
  const std::vector<const Device*> devices_;
  std::vector<std::vector<Chunk>> allocations_;
  std::map<uint64_t, Known> known_;  // Every chunk that it has been given.
  const pid_t pid_;
  uint64_t token_ = 0;
  UniqueFd socket_;
  UniqueFd gauges_;
  UniqueFd recalls_;
  UniqueFd watch_;
  uint32_t exports_ = 0;
};

class NodeTest : public testing::Test {
 protected:
  using Result = wire::Result;
  using Op = wire::Op;
  using Code = absl::StatusCode;

  // Starts afresh, with `options_`.
  void Boot(const std::string& spec = "1x8Gi");
  void Restart();
  absl::StatusOr<std::unique_ptr<Node>> Open();
  // Replaces the keeper, if there is one, by an empty one. The agent finds it in its next round.
  void StartKeeper();

  // Slices are known to tests by name.
  static std::string IdOf(const std::string& name) { return "slice-id-" + name; }
  static v1::SliceSpec Spec(const std::string& name, Bytes bytes, const std::string& group = "",
                            int gpus = 1);
  // These two expect success.
  v1::Slice Create(const v1::SliceSpec& spec);
  void Release(const std::string& name);
  absl::StatusOr<v1::Slice> Resize(const std::string& name, Bytes bytes);
  // Returns an empty message if there is no such slice.
  v1::Slice Describe(const std::string& name) const;
  std::vector<int> GpusOf(const std::string& name) const;
  Bytes Used(const std::string& name) const { return Describe(name).shares(0).used_bytes(); }
  Bytes DriverFree(int gpu = 0) { return machine_->control.FreeMemory(gpu); }

  // Returns a process that has not said hello, and one that has.
  FakeProcess& Spawn(const std::string& name);
  FakeProcess& Join(const std::string& name);
  // Returns once the slice has forgotten the process.
  void End(FakeProcess& process, const std::string& name);

  // Runs the agent's periodic work for `time` on the fake clock.
  void RunFor(std::chrono::milliseconds time);
  std::vector<std::string> EventsWith(const std::string& reason) const;

  // Returns the status, the driver's free memory, the saved ledger and the slices' directories.
  std::string Books();
  // Returns the ledger's file as text, without its keys and edition.
  std::string SavedLedger() const;
  fs::path LedgerPath() const;
  // Makes the ledger impossible to write until the result is destroyed.
  std::shared_ptr<void> BreakLedger();

  FakeHost& host() { return machine_->host; }

  NodeOptions options_;
  std::unique_ptr<TestMachine> machine_;
  Events events_;
  std::unique_ptr<keeper::Store> keeper_;
  std::unique_ptr<Node> node_;
  std::list<FakeProcess> processes_;
};

}  // namespace gpuslice
