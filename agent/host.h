#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/files.h"

namespace gpuslice {

using Time = std::chrono::steady_clock::time_point;

// A pid, and what tells its process from a later one with that pid.
struct ProcessId {
  pid_t pid = 0;
  uint64_t start_time = 0;
  bool operator==(const ProcessId&) const = default;
};

// The machine's clock and processes, read from a procfs. Thread-safe. Tests override parts.
class Host {
 public:
  explicit Host(fs::path proc = "/proc") : proc_(std::move(proc)) {}
  virtual ~Host() = default;

  virtual Time Now() const { return std::chrono::steady_clock::now(); }
  // Sends SIGKILL, and returns whether it was sent.
  virtual bool Kill(const ProcessId& process) const;
  // Returns nullopt once the process has ended and closed its files, even if it is a zombie.
  virtual std::optional<ProcessId> Identify(pid_t pid) const;
  // Returns the pid at the other end of a unix socket, or 0 if the agent can't see it.
  virtual pid_t PeerOf(int socket) const;

  bool Alive(const ProcessId& process) const { return Identify(process.pid) == process; }
  // Returns, for messages, something like: process 12 ("python").
  std::string Describe(pid_t pid) const;
  // Returns the pid by which the process knows itself.
  pid_t LocalPid(pid_t pid) const;
  // Returns `pid`, its parent, and so on.
  std::vector<pid_t> Lineage(pid_t pid) const;
  // Returns the id of the slice that is mounted into the process's container, or "".
  std::string MountedSlice(pid_t pid) const;
  bool InPod(pid_t pid) const;
  std::string BootId() const;

 private:
  std::string Read(pid_t pid, const char* file) const;
  // Returns the fields of `stat` from the third, the state, on.
  std::vector<std::string> Stat(pid_t pid) const;

  fs::path proc_;
};

}  // namespace gpuslice
