#pragma once

#include <sys/types.h>

#include <vector>

#include "sim/machine.h"

namespace gpuslice::sim {

// Which processes use the GPUs, and how much. Each locks one byte of a file, so the kernel tells
// whether it lives, and its pid in the asker's namespace.
//
// Never destroy one: closing any fd of that file drops the process's lock.
class ProcessTable {
 public:
  struct Entry {
    uint32_t index;
    pid_t pid;
    Bytes used;
  };

  explicit ProcessTable(Machine& machine);

  // The index of a zeroed record that is the caller's until it ends or execs, if one is free.
  std::optional<uint32_t> Join();
  // The processes with a context on `gpu` that the caller's pid namespace can see.
  std::vector<Entry> List(int gpu) const;

 private:
  // Nullopt if the record is free; 0 if its process is invisible from here.
  std::optional<pid_t> Owner(uint32_t index) const;

  Machine& machine_;
  const UniqueFd file_;
};

}  // namespace gpuslice::sim
