#pragma once

#include <array>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <tuple>

#include "client/shim/agent/compute_link.h"
#include "client/shim/compute/end_events.h"
#include "client/shim/memory/captures.h"
#include "client/shim/support/brief_mutex.h"
#include "protocol/wire.h"

namespace gpuslice::shim {

// Puts gates in the program's streams, and marks from which the agent sees how far they have come.
//
// A mark waits for all that is before it in its stream, and streams share the GPU's queues. So one
// goes only where the stream has to wait anyway: before its next work, or where the program asks
// about its progress. A stream is never null here. Thread-safe.
class Gate {
 public:
  // Whether work must be announced. This is all that a slice pays while it has its GPUs to itself.
  [[gnu::always_inline]] static bool IsOn() {
    return stride_.load(std::memory_order_relaxed)->load(std::memory_order_relaxed) != 0;
  }

  // It must never be destroyed.
  Gate(const Driver& driver, const ComputeLink& link, const Captures& captures);

  // Work in any other context on `gpu`, such as a green one, is gated with the first of these.
  void AddContext(CUcontext context, size_t gpu);
  void RemoveContext(CUcontext context);

  // Call it before work goes into `stream`. Some work, such as a graph, may be `long_running`.
  void BeforeWork(CUstream stream, bool long_running = false);
  // Use it for a launch that may take so long that its stream is found idle meanwhile.
  template <typename Launch>
  CUresult SlowLaunch(CUstream stream, bool long_running, Launch launch) {
    if (!IsOn()) return launch();
    BeforeWork(stream, long_running);
    const CUresult result = launch();
    RetractEnd(stream);
    return result;
  }
  // Call it before the program waits for `stream`, or has that wait for something.
  void EndWork(CUstream stream);
  // The same for this thread's whole context.
  void EndAllWork() { EndWorkOf(std::nullopt); }
  void Forget(CUstream stream);
  // Takes the result of a call in this thread's context. After a kernel's fault no mark is reached
  // any more, so the streams would seem to run for as long as the process lives.
  void NoteFailure(CUresult result);
  // Tells the agent which streams only seem to run. No capture may be active meanwhile, and no
  // context may end.
  void ReportEnds();

 private:
  using Clock = std::chrono::steady_clock;
  // A default stream is also named by its context, and the per-thread one by its thread.
  using Key = std::tuple<CUstream, CUcontext, std::thread::id>;

  // The legacy stream and the blocking ones wait for each other.
  enum class Kind : uint8_t { kNonBlocking, kBlocking, kLegacy };

  // The page as one context has registered it. That ends with the context.
  struct View {
    size_t gpu;
    CUdevice device;
    wire::ComputePage* mapping;
    CUdeviceptr address;
    std::unique_ptr<EndEvents> events;
  };
  struct Lane {
    Mutex mutex;  // Keeps a stream's marks in order.
    uint32_t operations GPUSLICE_GUARDED_BY(mutex) = 0;
    uint32_t since_gate GPUSLICE_GUARDED_BY(mutex) = 0;  // 0 once a mark has ended its work.
    std::atomic<Clock::time_point> gated_at;
  };
  struct Known {
    size_t lane;
    size_t gpu;
    Kind kind;
    CUcontext context;
    CUcontext view;
    CUdeviceptr page;
    EndEvents* events;
  };

  Key KeyOf(CUstream stream) const;
  std::optional<Known> Find(const Key& key);
  std::optional<Known> Add(const Key& key);
  void EndLanesOf(CUcontext view) GPUSLICE_REQUIRES(mutex_);
  size_t FreeLane() GPUSLICE_REQUIRES(mutex_);
  bool IsCapturing(CUstream stream) const;
  void EndWork(CUstream stream, const Known& known);
  bool Queue(CUstream stream, const Known& known, uint32_t operations, bool gate);
  void EndWorkOf(std::optional<Kind> kind);
  void EndWorkThatPrecedes(const Known& known);
  void RetractEnd(CUstream stream);
  std::optional<uint32_t> MarkThatSeemsToRun(size_t lane) const;
  void ReportEndsByEvents(EndEvents& events);
  void ReportEndsOfLastWork(CUcontext view);
  void Report(size_t lane, uint32_t mark, CUresult query);
  void PublishGpus() GPUSLICE_REQUIRES(mutex_);

  // Work that comes this long after a gate gets another, so that the agent sees it.
  static constexpr std::chrono::microseconds kGateLifetime{400};
  static inline const wire::ComputePage::Word kOff = 0;
  static inline std::atomic<const wire::ComputePage::Word*> stride_ = &kOff;

  const Driver& driver_;
  const ComputeLink& link_;
  const Captures& captures_;
  wire::ComputePage& page_;
  std::array<Lane, wire::ComputePage::kStreams> lanes_;

  std::array<std::atomic<Kind>, wire::kMaxGpus> last_kinds_{};
  std::atomic<bool> warned_ = false;

  Mutex ending_mutex_;  // While it is held, no stream of `streams_` is destroyed.
  BriefMutex mutex_;
  std::map<CUcontext, View> views_ GPUSLICE_GUARDED_BY(mutex_);
  std::map<Key, Known> streams_ GPUSLICE_GUARDED_BY(mutex_);
  bool fails_open_ GPUSLICE_GUARDED_BY(mutex_) = false;
};

}  // namespace gpuslice::shim
