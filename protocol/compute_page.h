#pragma once

// The page through which one process, its GPUs and the agent share the GPUs' time. A pod keeps its
// shim while the agent is upgraded, so the layout never changes.

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace gpuslice::wire {

// A mark says how far a stream has come: how many operations are behind it, and what it does next.
enum class Phase : uint32_t { kIdle = 0, kAtGate = 1, kRunning = 2 };

inline constexpr uint32_t MarkOf(uint32_t operations, Phase phase) {
  return operations << 2 | static_cast<uint32_t>(phase);
}
inline constexpr Phase PhaseOf(uint32_t mark) { return static_cast<Phase>(mark & 3); }
inline constexpr uint32_t WithoutWork(uint32_t mark) { return mark & ~3U; }
inline constexpr uint32_t OperationsBetween(uint32_t earlier, uint32_t later) {
  return (WithoutWork(later) - WithoutWork(earlier)) >> 2;
}
// Whether the work that follows `mark` is behind `reached`. The counts wrap around.
inline constexpr bool IsPast(uint32_t reached, uint32_t mark) {
  return static_cast<int32_t>(WithoutWork(reached) - WithoutWork(mark)) > 0;
}

struct ComputePage {
  using Word = std::atomic<uint32_t>;
  static constexpr size_t kStreams = 240;

  struct Stream {
    Word queued;   // The last mark that the process has put in the stream.
    Word reached;  // The last one that the GPU has come to. The GPU writes it.
    Word gpu;      // An index into the slice's GPUs.
    Word ended;    // A mark whose work the driver has told the process is done.
  };

  // The agent writes these. The process clears the first two if `beat` stops.
  alignas(64) Word closed;  // The gate. Streams wait until it is 0.
  alignas(64) Word stride;  // How many operations may follow one gate. With 0 there are no gates.
  alignas(64) Word beat;    // It changes at least every kBeatMilliseconds while the gate is closed.
  Word listening;           // The process should clear it, and write to its eventfd, at new work.
  Word asked;  // A futex. At each change the process should update its streams' `ended`.

  // The process writes these.
  alignas(64) Word gpus;  // One bit for each GPU on which it has a context.
  Word under_mps;
  Word streams_used;
  Word answered;  // The last `asked` for which it has done that.
  Stream streams[kStreams];
};
static_assert(sizeof(ComputePage) <= 4096);

inline constexpr int kBeatMilliseconds = 10;

}  // namespace gpuslice::wire
