#include "sim/process_table.h"

#include <fcntl.h>

namespace gpuslice::sim {
namespace {

struct flock ByteLock(uint32_t index) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = index, .l_len = 1};
}

void Clear(ProcessRecord& record) {
  for (auto& contexts : record.contexts) contexts = 0;
  for (auto& used : record.used) used = 0;
}

}  // namespace

ProcessTable::ProcessTable(Machine& machine)
    : machine_(machine), file_(OpenAt(machine.dir(), kProcessFile, O_RDWR)) {}

std::optional<uint32_t> ProcessTable::Join() {
  const Machine::Lock lock(machine_);
  State& state = machine_.state();
  for (uint32_t index = 0; index < state.processes.size(); ++index) {
    if (Owner(index)) continue;
    struct flock mine = ByteLock(index);
    if (fcntl(file_.get(), F_SETLK, &mine) != 0) ThrowErrno("lock a process record");
    Clear(state.processes[index]);
    state.process_records = std::max(state.process_records, index + 1);
    return index;
  }
  return std::nullopt;
}

std::vector<ProcessTable::Entry> ProcessTable::List(int gpu) const {
  const Machine::Lock lock(machine_);
  State& state = machine_.state();
  std::vector<Entry> entries;
  for (uint32_t index = 0; index < state.process_records; ++index) {
    ProcessRecord& record = state.processes[index];
    if (record.contexts[gpu] == 0) continue;
    const std::optional<pid_t> pid = Owner(index);
    if (!pid) {
      Clear(record);
    } else if (*pid > 0) {
      entries.push_back({index, *pid, record.used[gpu]});
    }
  }
  return entries;
}

std::optional<pid_t> ProcessTable::Owner(uint32_t index) const {
  struct flock probe = ByteLock(index);
  // Unlike F_GETLK, this also reports the caller's own lock.
  if (fcntl(file_.get(), F_OFD_GETLK, &probe) != 0) ThrowErrno("probe a process record");
  if (probe.l_type == F_UNLCK) return std::nullopt;
  return probe.l_pid;
}

}  // namespace gpuslice::sim
