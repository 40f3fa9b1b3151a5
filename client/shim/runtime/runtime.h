#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "base/mutex.h"
#include "client/shim/agent/lender.h"
#include "client/shim/compute/gate.h"
#include "client/shim/memory/arena.h"
#include "client/shim/memory/captures.h"
#include "client/shim/memory/handles.h"
#include "client/shim/memory/lent_pointers.h"
#include "client/shim/memory/peers.h"
#include "client/shim/memory/pools.h"
#include "client/shim/memory/views.h"
#include "client/shim/runtime/suspension.h"
#include "client/shim/runtime/tool.h"
#include "client/shim/runtime/used_code.h"
#include "client/shim/support/locked_map.h"

namespace gpuslice::shim {

// The driver behind the shim.
const Driver& RealDriver();

// All that the shim knows in a process that has initialised CUDA. It is never destroyed, since the
// program may call CUDA until its very end. A GPU is an index into the slice's GPUs.
struct Runtime {
  struct Gpu {
    std::optional<CUdevice> device;  // Unset if CUDA_VISIBLE_DEVICES hides it.
    std::unique_ptr<Arena> arena;    // Null then, and with the driver's allocator.
    std::atomic<CUcontext> primary;  // While it is active. It changes under `context_mutex`.
    std::atomic<size_t> card_free;   // What the driver said at the last cuMemGetInfo.
  };
  struct GraphMemory {
    size_t gpu;
    Bytes bytes;    // The most that the graph's allocations take.
    bool uploaded;  // Whether the driver has that memory now.
  };

  explicit Runtime(std::unique_ptr<Connection> opened);

  // Carries out the agent's orders, and notices memory that was freed with no call.
  void RunBackgroundThread(const std::atomic<bool>& exiting);
  // Tells the agent, whenever it asks, which streams' work has ended.
  void RunAnsweringThread(const std::atomic<bool>& exiting);

  std::optional<size_t> GpuOf(CUdevice device) const;
  // Knows only the contexts that were made through the hooks. A primary one needs no lock.
  std::optional<size_t> GpuOf(CUcontext context);
  // The GPU of this thread's context.
  std::optional<size_t> CurrentGpu() const;
  std::optional<size_t> GpuOf(CUstream stream) const;

  // Finds the arena allocation or view that has `address` anywhere in it.
  std::optional<Allocation> Find(CUdeviceptr address);
  std::optional<Allocation> FindInArenas(CUdeviceptr address);
  // Whether `address` is among the arenas' addresses, allocated or not.
  bool InArenas(CUdeviceptr address);

  // Fails, and breaks the capture, where cuMemAlloc would. Freeing nothing follows the same rules.
  CUresult CheckCaptures() const { return captures.any() ? driver.cuMemFree_v2(0) : CUDA_SUCCESS; }
  // Waits for the context's work as cuMemFree does, and breaks only the captures that it would.
  CUresult WaitBeforeFree(CUcontext context);

  // Finds the slice's size and use on a GPU, usually without the agent.
  CUresult Query(size_t gpu, UsageMeter::Usage& usage);
  // The same, by having the agent measure it.
  CUresult Measure(size_t gpu, UsageMeter::Usage& usage);

  // Gives back what the process holds and isn't using. This is all that a recall does.
  void ReleaseCaches(size_t gpu, Lender::Extent extent);
  // The same for all caches, followed by Suspension::Suspend.
  CUresult Suspend(const CUcheckpointLockArgs& arguments);

  void BeginContext(CUcontext context, size_t gpu);
  // Frees what belonged to a context that has been destroyed.
  void EndContext(CUcontext context);
  // Call it when the driver gives back the memory of graphs.
  void ForgetUploads();

  const Driver& driver;
  const std::unique_ptr<Connection> connection;
  const Tool tool = FindTool();
  Lender lender;
  LoanCache loan_cache;
  Exports exports;
  Views views;
  Suspension suspension;
  Pools pools;
  Handles handles;
  Peers peers;
  Captures captures;
  Gate gate{driver, connection->compute(), captures};
  UsedCode used_code;
  std::vector<Gpu> gpus;

  Mutex context_mutex;                    // Held while a context is made or destroyed.
  LockedMap<CUcontext, size_t> contexts;  // Those made through the hooks, and their GPUs.
  std::multiset<CUcontext> attachments GPUSLICE_GUARDED_BY(context_mutex);  // By cuCtxAttach.
  LentPointers lent;
  LockedMap<CUgraphExec, GraphMemory> graphs;
  std::atomic<bool> has_graph_memory = false;

 private:
  void TrimGraphs();
  void Refresh();
  void HandleOrder(wire::Order order);
};

}  // namespace gpuslice::shim
