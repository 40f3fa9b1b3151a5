#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "sim/cuda/resources.h"
#include "sim/cuda/stream_queue.h"
#include "sim/process_table.h"

// All that the driver knows about this process. One mutex, taken by every export, guards it.
//
// A kernel only takes time, and all other work is done by the time that its call returns. "Device"
// is a CUDA ordinal, and "GPU" a minor number.
namespace gpuslice::sim::cuda {

inline constexpr int kMultiprocessors = 132;
inline constexpr int kThreadsPerMultiprocessor = 2048;
inline constexpr Bytes kPoolStep = 32_MiB;  // Pools and graph memory grow by this.

inline void* AsPointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }
inline CUdeviceptr AsAddress(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// Never repeats, so a stale handle is always recognised.
uint64_t NextId();

template <typename Handle>
Handle NewHandle() {
  if constexpr (std::is_pointer_v<Handle>) {
    return reinterpret_cast<Handle>(NextId());
  } else {
    return NextId();
  }
}

// The value for `key`, or the call ends with `otherwise`.
template <typename Map>
auto& Lookup(Map& map, typename Map::key_type key, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  const auto found = map.find(key);
  Require(found != map.end(), otherwise);
  return found->second;
}

// What each device may do, as CUmemAccess_flags.
using Rights = std::array<CUmemAccess_flags, kMaxGpus>;

struct Pool {
  CUdevice device;
  Charge reserved;
  Bytes max_size = kMaxBytes;
  Bytes used = 0;
  uint64_t release_threshold = 0;
  Rights rights{};
};

struct Device {
  explicit Device(int minor);

  int gpu;
  Account account;
  Charge driver;
  Charge graph_reserved;
  Bytes graph_used = 0;
  CUcontext primary = NewHandle<CUcontext>();
  int primary_references = 0;
  CUmemoryPool default_pool = nullptr;  // Made on first use.
  CUmemoryPool current_pool = nullptr;  // Null for the default.
};

struct Array {
  Charge charge;
  Bytes size;
  bool deferred;
};

// It is done once the queue has done that much.
struct Event {
  std::shared_ptr<StreamQueue> queue;  // Null until it is recorded.
  uint64_t position = 0;
};

struct Context {
  Context(CUcontext own_handle, CUdevice ordinal);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  CUcontext handle;
  CUdevice device;
  Charge base;
  Charge stack;
  Charge unannounced;
  std::map<CUlimit, size_t> limits;
  std::set<CUcontext> peers;  // Whose memory this context may use.
  int attachments = 0;
  std::vector<std::weak_ptr<Block>> small_blocks;
  std::vector<std::shared_ptr<void>> freed_async;  // Kept until the next synchronisation.
  std::map<CUmodule, Charge> modules;
  std::map<CUarray, Array> arrays;
  std::map<CUmipmappedArray, Array> mipmaps;
  std::map<std::thread::id, CUstream> per_thread_streams;
  std::map<CUstream, std::shared_ptr<StreamQueue>> queues;
  std::map<CUevent, Event> events;
};

// Addresses that hold data: an allocation or a mapping.
struct Region {
  enum class Kind { kDevice, kIpc, kManaged, kHost, kPool, kGraph, kMapping };

  CUdeviceptr end() const { return base + size; }

  Kind kind;
  CUdeviceptr base;
  size_t size;
  CUdevice device;                 // 0 for host memory.
  CUcontext context = nullptr;     // The region ends with it, if there is one.
  std::shared_ptr<Memory> memory;  // Null if the data is simply at `base`.
  size_t offset = 0;               // In `memory`.
  std::shared_ptr<void> lease;     // Gives back whatever else the region has.
  uint64_t id = NextId();
  bool sync_memops = true;

  Rights rights{};                          // kMapping, kGraph.
  CUmemAccess_flags cpu_rights{};           // kMapping.
  CUmemGenericAllocationHandle handle = 0;  // kMapping.
  std::shared_ptr<Pool> pool;               // kPool.
  int opens = 1;                            // kIpc.
  std::unique_ptr<Charge> resident;         // kManaged; null if it stays on the host.
};

struct MemoryHandle {
  std::shared_ptr<Memory> memory;
  int references = 1;
};

struct Node {
  CUgraphNodeType type;
  std::function<void()> run;            // Copies and memsets.
  CUdeviceptr address = 0;              // Allocations and frees.
  std::shared_ptr<AddressRange> range;  // The rest is for allocations.
  size_t size = 0;
  CUdevice device = 0;
  Rights rights{};
  std::chrono::microseconds length{};  // Kernels.
};

using Graph = std::vector<CUgraphNode>;

struct Executable {
  std::vector<Node> nodes;
  bool auto_free;
};

struct Capture {
  CUgraph graph;
  bool owns_graph;
  CUstreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  bool invalidated = false;
};

struct Stream {
  CUcontext context;
  bool blocking;
  std::optional<Capture> capture;
};

struct Process {
  explicit Process(Machine& shared) : machine(shared), memory(shared), processes(shared) {}

  const Spec& spec() const { return machine.spec(); }
  ProcessRecord& record() const { return machine.state().processes[record_index]; }

  Machine& machine;
  MemoryTable memory;
  ProcessTable processes;
  uint32_t record_index = 0;

  std::vector<std::unique_ptr<Device>> devices;
  std::map<CUcontext, Context> contexts;
  std::map<CUdeviceptr, Region> regions;
  std::map<CUdeviceptr, std::unique_ptr<AddressRange>> reservations;
  std::map<CUmemGenericAllocationHandle, MemoryHandle> handles;
  std::map<CUstream, Stream> streams;
  std::map<CUmemoryPool, std::shared_ptr<Pool>> pools;
  std::map<CUgraph, Graph> graphs;
  std::map<CUgraphNode, Node> nodes;
  std::map<CUgraphExec, Executable> executables;
};

// entry_points.cc. Valid from cuInit on.
Process& Self();
// Lets other threads call in while `wait` runs.
void Unlocked(const std::function<void()>& wait);

// devices.cc
void FindDevices();
Device& GetDevice(CUdevice device);
// Also checks that the GPU isn't lost.
Device& WorkingDevice(CUdevice device);
std::optional<CUdevice> DeviceOfGpu(int gpu);
// Whether they are the same or peers.
bool CanReach(CUdevice from, CUdevice to);

// contexts.cc
Context& GetContext(CUcontext context);
Context& CurrentContext();
void GrowContext(int64_t bytes);

// pointers.cc
Region* FindRegion(CUdeviceptr address);
// The region that starts at `base`.
Region& RegionAt(CUdeviceptr base);
Region& AddRegion(Region region);
const AddressRange* FindReservation(CUdeviceptr address);
CUmemAccess_flags RightsOf(const Context& context, const Region& region);
bool IsValid(CUmemAccess_flags flags);

// Calls `release` when the last copy of the result goes.
template <typename Release>
std::shared_ptr<void> MakeLease(Release release) {
  return {nullptr, [release = std::move(release)](void*) { release(); }};
}

// streams.cc
Context& ContextOf(CUstream stream);
// For putting work on `stream`: the graph to add it to, or null to do it now.
Graph* CapturingGraph(CUstream stream);
// For calls that a capture forbids, unless the thread's or the capture's mode allows them.
void CheckUnsafeCall();
// Fails and invalidates the context's captures, if it has any.
void CheckNoCapture(const Context& context);
// What happens whenever the host has waited for the device.
void FinishWork(Context& context);
// Returns one name for each stream: null for the legacy one, and a handle for any other.
CUstream Resolved(CUstream stream);

// kernels.cc
std::shared_ptr<StreamQueue> QueueOf(CUstream stream);
void RunKernel(CUstream stream, std::chrono::microseconds length);
// Waits for those of one resolved stream, or of all. Any reference into the process may then be
// stale.
void AwaitKernels(CUcontext context, std::optional<CUstream> stream = std::nullopt);

// pools.cc
void ReleaseUnusedPoolMemory();

// graphs.cc
void AddNode(Graph& graph, Node node);

}  // namespace gpuslice::sim::cuda
