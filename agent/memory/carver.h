#pragma once

#include <optional>

#include "absl/status/status.h"
#include "agent/hardware/device.h"
#include "agent/limits/fd_budget.h"
#include "agent/memory/chunk_set.h"
#include "agent/memory/free_memory.h"
#include "base/mutex.h"

namespace gpuslice {

// Turns a GPU's free memory into chunks, and chunks into other sizes.
//
// Two rules protect tenants. Nothing is carved from memory that was freed for an open loan. And a
// chunk is split or merged by making the new ones first, from spare memory, so its bytes are never
// up for grabs; with no spare memory it is left as it is. Thread-safe; a ChunkSet is the caller's.
//
// Nobody can tell how much of an open loan the driver has spent. Filling assumes that it has spent
// none. A split or merge gives back what it takes, so it may use the headroom, unless that was
// lately missing.
class Carver {
 public:
  explicit Carver(const Device& device) : device_(device), meter_(device) {}

  // Call it before freeing memory for a loan, and with the negative when the loan closes. Opening
  // waits for a split under way, since a loan may count on memory that is free already.
  void AddOpenLoans(Bytes change);
  Bytes open_loans() const { return meter_.open_loans(); }
  const FreeMemoryMeter& meter() const { return meter_; }
  // Call it when the free memory changes, so that a missing headroom is noticed.
  void MeasureSpare();

  // Adds `amount` to `chunks`, leaving `keep` free on the GPU. On failure it adds what it can.
  absl::Status Fill(ChunkSet& chunks, Bytes amount, Bytes keep);

  // Removes `amount` from `chunks`, or less if it has less or a chunk can't be split.
  ChunkSet TakeAtMost(ChunkSet& chunks, Bytes amount);

  // Removes `amount` from `chunks`, which must have it, or more if a chunk can't be split.
  ChunkSet TakeAtLeast(ChunkSet& chunks, Bytes amount);

  // Removes up to `count` chunks of exactly `size`: those that it has, or else the pieces of one.
  ChunkSet TakeEqual(ChunkSet& chunks, Bytes size, int64_t count);

  // As TakeAtMost, but with no spare memory it frees a chunk and carves both pieces at once. That
  // can lose the chunk to a process with no slice, so it is only for memory that is no slice's.
  ChunkSet TakeUnsold(ChunkSet& chunks, Bytes amount);

  // Gives `amount` of `chunks` back to the driver.
  void Release(ChunkSet& chunks, Bytes amount);

  // Replaces the smallest chunks by one, if there are `fewest` of them. Returns whether it did.
  bool Merge(ChunkSet& chunks, size_t fewest);
  // Takes one step towards whole chunks and one smaller one. Returns whether there was one to take.
  bool Compact(ChunkSet& chunks);

 private:
  struct Spare {
    Bytes to_keep;
    Bytes for_a_moment;
  };

  // Returns nullopt while NVML fails.
  std::optional<Spare> Measure() GPUSLICE_REQUIRES(mutex_);
  // Removes chunks that add up to at most `amount`.
  static ChunkSet TakeWhole(ChunkSet& chunks, Bytes amount);
  // Replaces the chunks of `chunks` by one of each of `sizes`, or changes nothing.
  bool Recut(ChunkSet& chunks, const std::vector<Bytes>& sizes, FdUse use = FdUse::kMemory);

  const Device& device_;
  FreeMemoryMeter meter_;
  // Held from measuring spare memory to carving it, for at most one chunk's worth. Two threads
  // would otherwise count on the same bytes, and the second get those of a loan.
  Mutex mutex_;
  // Not 0 if the headroom was lately lost.
  int rounds_until_trusted_ GPUSLICE_GUARDED_BY(mutex_) = 0;
};

}  // namespace gpuslice
