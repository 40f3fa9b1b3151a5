#pragma once

#include <atomic>
#include <map>
#include <vector>

#include "client/shim/agent/batch_policy.h"
#include "client/shim/memory/address_space.h"
#include "client/shim/memory/spares.h"
#include "client/shim/support/pausable_mutex.h"

namespace gpuslice::shim {

// Blocks of whole pages on one GPU, in chunks that it gets from the agent and maps side by side.
//
// The agent normally cuts chunks to fit, so a block has its chunks to itself, and they are spare
// once it is freed. When the agent can't, the rest of the last chunk starts the next block, and
// such a chunk goes back as soon as no block is in it. Thread-safe.
class Heap {
 public:
  Heap(const Driver& driver, Connection& connection, size_t gpu, CUdevice device)
      : driver_(driver), connection_(connection), gpu_(gpu), addresses_(driver), devices_{device} {}

  // Makes one try. `flags` go to the agent.
  CUresult Allocate(Bytes size, uint32_t flags, CUdeviceptr& address);
  void Free(std::span<const Range> blocks);
  // Frees a block that others may still see. No later block has any of its memory.
  void Retire(Range block);
  // Gives spare chunks back to the slice, until they make `amount`.
  void Release(Bytes amount);

  // Lists the pieces, and leaves them alone until Resume.
  void Pause(std::vector<MappedPiece>& pieces);
  void Resume() { mutex_.Resume(); }

  // Returns the chunks under `range`, and in `offset` where it starts in the first.
  std::vector<wire::Entry> ChunksOf(Range range, Bytes& offset);

  // Gives or denies another GPU access to all blocks, now and later.
  CUresult SetPeer(CUdevice peer, bool allowed);

  // These never wait for the driver or the agent.
  bool Contains(CUdeviceptr address) { return addresses_.Contains(address); }
  Bytes held() const { return held_; }
  bool has_spares() const { return has_spares_; }

 private:
  // Makes a block of chunks of its own. If the agent can't cut them, it leaves `address` alone and
  // adds what it got to the free ranges.
  CUresult Build(Bytes size, uint32_t flags, CUdeviceptr& address) GPUSLICE_REQUIRES(mutex_);
  // Adds to the free range `tail`, towards a block of `size`.
  CUresult Extend(Range tail, Bytes size, uint32_t flags) GPUSLICE_REQUIRES(mutex_);
  // Adds chunks of about `size` from the agent to `pieces`.
  CUresult Take(Bytes size, uint32_t flags, std::vector<Piece>& pieces) GPUSLICE_REQUIRES(mutex_);
  // These two empty their argument if they succeed.
  CUresult MapBlock(Spares::Parts& parts, CUdeviceptr& address) GPUSLICE_REQUIRES(mutex_);
  CUresult MapFree(std::vector<Piece>& pieces, Range tail, Bytes size) GPUSLICE_REQUIRES(mutex_);
  void Install(std::vector<Piece>& pieces) GPUSLICE_REQUIRES(mutex_);

  // Returns the largest free range with room after it for a block of `size`.
  Range BestTail(Bytes size) const GPUSLICE_REQUIRES(mutex_);
  // Returns the run of a block that has its chunks to itself, and forgets the block.
  std::optional<Run> ExtractRun(Range block) GPUSLICE_REQUIRES(mutex_);
  // Moves the chunks that lie wholly in `range`, which has no block, to `unused`.
  void Trim(Range range, std::vector<Piece>& unused) GPUSLICE_REQUIRES(mutex_);
  void Return(std::vector<Piece> unused) GPUSLICE_REQUIRES(mutex_);
  void ForEachPiece(const std::function<void(Piece&)>& visit) GPUSLICE_REQUIRES(mutex_);

  const Driver& driver_;
  Connection& connection_;
  const size_t gpu_;
  AddressSpace addresses_;  // It changes under `mutex_`.

  PausableMutex mutex_;
  std::vector<CUdevice> devices_ GPUSLICE_GUARDED_BY(mutex_);  // The GPU itself, and its peers.
  std::map<CUdeviceptr, Piece> pieces_ GPUSLICE_GUARDED_BY(mutex_);  // All but the spare ones.
  // For each block that has its chunks to itself, how many addresses it has.
  std::map<CUdeviceptr, Bytes> extents_ GPUSLICE_GUARDED_BY(mutex_);
  RangeSet vacant_ GPUSLICE_GUARDED_BY(mutex_);  // In `pieces_`, and in no block.
  RangeSet free_ GPUSLICE_GUARDED_BY(mutex_);    // The part of that which isn't retired.
  Spares spares_ GPUSLICE_GUARDED_BY(mutex_){[this](Range range) { addresses_.Give(range); }};
  BatchPolicy batches_ GPUSLICE_GUARDED_BY(mutex_){Spares::kWholeChunk};
  // These two include what is on its way back to the agent.
  std::atomic<Bytes> held_ = 0;  // Imported and not retired.
  std::atomic<bool> has_spares_ = false;
};

}  // namespace gpuslice::shim
