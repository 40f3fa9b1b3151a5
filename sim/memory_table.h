#pragma once

#include <map>
#include <optional>

#include "sim/close_watcher.h"
#include "sim/machine.h"

namespace gpuslice::sim {

// Names an allocation in any process. Unlike its index, it is never used again.
struct MemoryId {
  uint32_t index = 0;
  uint64_t serial = 0;
};

// A claim on an allocation, which lasts while `fd`, a copy of it or a mapping made from it does.
struct Hold {
  MemoryId id;
  Bytes size = 0;
  MemoryTraits traits;
  UniqueFd fd;
};

// The physical memory of all GPUs. Not thread-safe; each process has its own.
//
// An allocation is a sparse file and a record. Each hold is an open file description with a shared
// lock on that file, so the kernel tracks lifetime, also through SCM_RIGHTS and SIGKILL. Nothing
// runs when the last hold goes: whoever needs an exact figure looks for unlocked files, and
// removes them. The locked byte is 0, or for an importer its process record plus 1.
class MemoryTable {
 public:
  explicit MemoryTable(Machine& machine);

  // Returns nullopt if there is no room. `size` is a multiple of kPage.
  std::optional<Hold> Create(const MemoryTraits& traits, Bytes size);
  // Changes what a held allocation on a GPU costs, but not its file. False if there is no room.
  bool Resize(MemoryId id, Bytes size);
  // Another hold, or nullopt if the allocation has ended. An importer gives its process record.
  std::optional<Hold> Reopen(MemoryId id, std::optional<uint32_t> importer);
  // The allocation that `fd` holds, if it holds one.
  std::optional<MemoryId> Identify(int fd);
  // Opens the contents of a held allocation.
  UniqueFd OpenContents(MemoryId id, int flags) const;
  // Removes the allocation now if it has ended.
  void Collect(MemoryId id);

  Bytes FreeBytes(int gpu);
  // The memory on `gpu` that only importers hold, by the process record that it is charged to.
  std::map<uint32_t, Bytes> Inherited(int gpu);

  // Call in a forked child, which must not read its parent's events.
  void AfterFork() { watcher_.reset(); }

  // Whether the file `name` in `memory_dir` has a hold.
  static bool IsHeld(int memory_dir, const std::string& name);

 private:
  class Transaction;

  bool HasRoom(int gpu, Bytes size);
  bool Exists(MemoryId id) const;
  bool RemoveIfEnded(uint32_t index);  // True if the record is free afterwards.
  void Sweep(std::optional<int> gpu);  // With a GPU, skips the memory of the others.
  void Reconcile(int gpu);
  void Repair();
  void Unlink(uint32_t index) const;
  Hold TakeHold(uint32_t index, UniqueFd fd, std::optional<uint32_t> importer) const;

  Machine& machine_;
  State& state_;
  const UniqueFd dir_;
  int64_t probes_ = 0;  // Made by sweeps, since the last attempt to start `watcher_`.
  std::optional<CloseWatcher> watcher_;
};

}  // namespace gpuslice::sim
