#include "client/shim/runtime/startup.h"

#include <pthread.h>

#include <cstdlib>

#include "base/layout.h"
#include "client/shim/runtime/checkpoint_barrier.h"
#include "client/shim/support/scoped_variable.h"
#include "client/shim/support/slice_dir.h"
#include "client/shim/support/thread.h"
#include "client/shim/support/visible_devices.h"

namespace gpuslice::shim {
namespace {

// What cuInit takes on each visible GPU, for good. NVML charges it to nobody.
constexpr Bytes kInitCost = 4_MiB;
constexpr Bytes kProfilerCost = 160_MiB;  // The same, for Nsight Compute.
constexpr Bytes kMpsCost = 96_MiB;  // For an MPS server, of which any client may be the only one.

// CUDA can't be used in the child of a process that has initialised it, or is doing so.
bool forked = false;
std::atomic<bool> exiting = false;

Mutex fork_mutex;  // Held across fork.
bool started GPUSLICE_GUARDED_BY(fork_mutex) = false;

void SetStarted(bool now_started) {
  const Lock lock(fork_mutex);
  started = now_started;
}

void BeforeFork() GPUSLICE_ACQUIRES(fork_mutex, PrivateFd::mutex) {
  fork_mutex.lock();
  PrivateFd::BeforeFork();
}

void AfterFork(bool in_child) GPUSLICE_RELEASES(fork_mutex, PrivateFd::mutex) {
  PrivateFd::AfterFork(in_child);
  if (in_child) forked = started;
  fork_mutex.unlock();
}

// The driver is about to be torn down, so an answer that is under way gets a moment to end.
void StopThreads() {
  exiting = true;
  Runtime* runtime = internal::runtime;
  for (int tries = 0; runtime != nullptr && tries < 20; ++tries) {
    if (runtime->context_mutex.try_lock()) return runtime->context_mutex.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

// Returns the loan on each GPU. A slice with no room for it leaves cuInit to the headroom.
std::vector<Bytes> BorrowForInit(Connection& connection) {
  Lender lender(connection, [](size_t, Lender::Extent) {});
  std::vector<Bytes> loans(connection.gpu_uuids().size());
  const Bytes cost = kInitCost + (FindTool() == Tool::kProfiler ? kProfilerCost : 0) +
                     (connection.mps_directory() >= 0 ? kMpsCost : 0);
  for (size_t gpu = 0; gpu < loans.size(); ++gpu) lender.Borrow(gpu, cost, loans[gpu]);
  return loans;
}

// The driver reads both its GPUs and its MPS server from the environment.
CUresult InitForSlice(const Connection& connection, const Lender::Call& init) {
  const ScopedVariable visible(kVisibleDevices,
                               ChooseDevices(std::getenv(kVisibleDevices), connection.gpu_uuids()));
  if (connection.mps_directory() < 0) return init();
  const ScopedVariable pipes("CUDA_MPS_PIPE_DIRECTORY",
                             "/proc/self/fd/" + std::to_string(connection.mps_directory()));
  return init();
}

// The driver goes on without MPS, and without a word, if it can't reach the server.
void PublishMps(const Runtime& runtime) {
  if (runtime.connection->mps_directory() < 0) return;
  int enabled = 1;  // Drivers before CUDA 12.3 don't say.
  runtime.driver.cuDeviceGetAttribute(&enabled, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, 0);
  runtime.connection->compute().page().under_mps = enabled;
  if (enabled == 0) Warn("cannot reach the slice's MPS server, so this process takes turns");
}

CUresult StartWith(const Lender::Call& init) {
  if (forked) return CUDA_ERROR_NOT_INITIALIZED;
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork(
        BeforeFork, []() GPUSLICE_RELEASES(fork_mutex, PrivateFd::mutex) { AfterFork(false); },
        []() GPUSLICE_RELEASES(fork_mutex, PrivateFd::mutex) {
          internal::runtime = nullptr;
          CheckpointBarrier::Open();
          AfterFork(true);
        });
  });
  static Mutex mutex;
  static bool no_slice = false;
  const Lock lock(mutex);
  if (internal::runtime != nullptr) return init();
  if (no_slice) return CUDA_ERROR_NO_DEVICE;

  SetStarted(true);
  std::unique_ptr<Connection> opened = Connection::Open(FindSliceDir(), no_slice);
  if (opened == nullptr) {
    SetStarted(false);
    return no_slice ? CUDA_ERROR_NO_DEVICE : CUDA_ERROR_OPERATING_SYSTEM;
  }

  const std::vector<Bytes> loans = BorrowForInit(*opened);
  Connection& connection = *opened;
  const CUresult result = InitForSlice(connection, init);
  Runtime* runtime = result == CUDA_SUCCESS ? new Runtime(std::move(opened)) : nullptr;
  for (size_t gpu = 0; gpu < loans.size(); ++gpu) {
    const bool spent = runtime != nullptr && runtime->gpus[gpu].device;
    connection.Settle(gpu, {.unlisted = spent ? loans[gpu] : 0, .open = -loans[gpu]});
  }
  if (runtime == nullptr) {
    SetStarted(false);
    return result;
  }
  PublishMps(*runtime);
  std::atexit(StopThreads);
  StartThread(layout::kShimThread, [runtime] { runtime->RunBackgroundThread(exiting); });
  StartThread("gpuslice-ends", [runtime] { runtime->RunAnsweringThread(exiting); });
  internal::runtime = runtime;
  return CUDA_SUCCESS;
}

}  // namespace

CUresult InitRuntime(const Lender::Call& init) {
  return internal::runtime != nullptr ? init() : StartWith(init);
}

Runtime* internal::StartRuntime(CUresult& why) {
  int count = 0;
  why = RealDriver().cuDeviceGetCount(&count);
  if (why == CUDA_SUCCESS) why = StartWith([] { return CUDA_SUCCESS; });
  return runtime;
}

}  // namespace gpuslice::shim
