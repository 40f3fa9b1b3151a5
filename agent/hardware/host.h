#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files.h"

namespace gpuslice {

using Time = std::chrono::steady_clock::time_point;

// A pid, and what tells its process from a later one with that pid.
struct ProcessId {
  pid_t pid = 0;
  uint64_t start_time = 0;
  bool operator==(const ProcessId&) const = default;
};

// Who is at the other end of a unix socket.
struct Credentials {
  pid_t pid = 0;  // 0 if the agent can't see the process.
  uid_t uid = 0;
};

// The machine's clock and processes, read from a procfs. NotFound means that the process has ended;
// any other error says nothing about it. Thread-safe. Tests override parts.
class Host {
 public:
  explicit Host(fs::path proc = "/proc") : proc_(std::move(proc)) {}
  virtual ~Host() = default;

  virtual Time Now() const { return std::chrono::steady_clock::now(); }
  // Sends SIGKILL, and returns whether it was sent.
  virtual bool Kill(const ProcessId& process) const;
  // A process has ended once it has closed its files, even if it is a zombie.
  virtual absl::StatusOr<ProcessId> Identify(pid_t pid) const;
  virtual absl::StatusOr<Credentials> PeerOf(int socket) const;

  // If `process` has been stopped by a signal, lets its thread called `name` run by itself, until
  // the result is destroyed or `longest` has passed. Otherwise the result is no thread.
  std::jthread RunThreadOfStopped(const ProcessId& process, const char* name,
                                  std::chrono::milliseconds longest) const;

  // True only if that is certain.
  bool Ended(const ProcessId& process) const;
  // Returns, for messages, something like: process 12 ("python").
  std::string Describe(pid_t pid) const;
  // Returns the pid by which the process knows itself.
  absl::StatusOr<pid_t> LocalPid(pid_t pid) const;
  absl::StatusOr<uid_t> UserOf(pid_t pid) const;
  // Returns `pid`, its parent, and so on.
  absl::StatusOr<std::vector<ProcessId>> Lineage(pid_t pid) const;
  // Returns the id of the slice that is mounted into the process's container, or "".
  absl::StatusOr<std::string> MountedSlice(pid_t pid) const;
  // Whether it is an MPS server that gpuslice has started.
  absl::StatusOr<bool> IsOwnMpsServer(pid_t pid) const;
  absl::StatusOr<bool> InPod(pid_t pid) const;
  absl::StatusOr<std::string> BootId() const;

 protected:
  virtual absl::StatusOr<std::string> Read(pid_t pid, const char* file) const;

 private:
  struct Stat {
    ProcessId id;
    pid_t parent = 0;
    bool ended = false;
    bool stopped = false;
  };

  absl::StatusOr<Stat> ReadStat(pid_t pid) const;
  // Returns the numbers on a line of `status`; none if there is no such line.
  absl::StatusOr<std::vector<uint32_t>> StatusLine(pid_t pid, const char* name) const;

  fs::path proc_;
};

}  // namespace gpuslice
