#include "client/shim/runtime/startup.h"

#include <pthread.h>

#include <csignal>
#include <cstdlib>

#include "base/layout.h"
#include "client/shim/runtime/checkpoint_barrier.h"
#include "client/shim/support/slice_dir.h"
#include "client/shim/support/visible_devices.h"

namespace gpuslice::shim {
namespace {

// What cuInit takes on each visible GPU, for good. NVML charges it to nobody.
constexpr Bytes kInitCost = 4_MiB;
constexpr Bytes kProfilerCost = 160_MiB;  // The same, for Nsight Compute.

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

// Returns the loan on each GPU. A slice with no room for it leaves cuInit to the headroom.
std::vector<Bytes> BorrowForInit(Connection& connection) {
  Lender lender(connection, [](size_t, Lender::Extent) {});
  std::vector<Bytes> loans(connection.gpu_uuids().size());
  const Bytes cost = kInitCost + (FindTool() == Tool::kProfiler ? kProfilerCost : 0);
  for (size_t gpu = 0; gpu < loans.size(); ++gpu) lender.Borrow(gpu, cost, loans[gpu]);
  return loans;
}

// The program's signals are for its own threads.
void StartThread(void* (*body)(void*), void* argument) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  if (pthread_create(&thread, nullptr, body, argument) == 0) {
    pthread_setname_np(thread, layout::kShimThread);
    pthread_detach(thread);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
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
  const CUresult result = [&] {
    const VisibleDevices visible(connection.gpu_uuids());
    return init();
  }();
  Runtime* runtime = result == CUDA_SUCCESS ? new Runtime(std::move(opened)) : nullptr;
  for (size_t gpu = 0; gpu < loans.size(); ++gpu) {
    const bool spent = runtime != nullptr && runtime->gpus[gpu].device;
    connection.Settle(gpu, {.unlisted = spent ? loans[gpu] : 0, .open = -loans[gpu]});
  }
  if (runtime == nullptr) {
    SetStarted(false);
    return result;
  }
  std::atexit([] { exiting = true; });
  StartThread(
      [](void* self) -> void* {
        static_cast<Runtime*>(self)->RunBackgroundThread(exiting);
        return nullptr;
      },
      runtime);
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
