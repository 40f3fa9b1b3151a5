// The exports of libcuda: what all calls have in common, cuInit and cuGetProcAddress.

#include <pthread.h>

#include <mutex>
#include <string_view>

#include "sim/cuda/process.h"

namespace gpuslice::sim::cuda {
namespace {

// Never destroyed: other threads, and other libraries' destructors, may call in during exit.
struct Library {
  const std::filesystem::path dir = LibraryDir();
  std::mutex mutex;
  std::unique_ptr<Machine> machine;
  Process* process = nullptr;
  bool initialized = false;
  bool forked = false;  // From an initialised parent. The driver refuses such a child for good.
};

Library& TheLibrary() {
  static Library& library = *new Library;
  return library;
}

// Runs at load, when a relative name still means what it meant to the loader. Holding the mutex
// across fork keeps a call's short-lived fds out of the child.
__attribute__((constructor)) void Load() {
  TheLibrary();
  pthread_atfork([] { TheLibrary().mutex.lock(); }, [] { TheLibrary().mutex.unlock(); },
                 [] {
                   Library& library = TheLibrary();
                   library.forked |= std::exchange(library.initialized, false);
                   if (library.process != nullptr) library.process->memory.AfterFork();
                   library.mutex.unlock();
                 });
}

constexpr bool DescribesErrors(FunctionId id) {
  return id == IdOf("cuGetErrorName") || id == IdOf("cuGetErrorString");
}

constexpr bool WorksBeforeInit(FunctionId id) {
  return DescribesErrors(id) || id == IdOf("cuInit") || id == IdOf("cuDriverGetVersion") ||
         id == IdOf("cuGetProcAddress");
}

// For the exception that is being handled.
CUresult CurrentError() {
  try {
    throw;
  } catch (const Error& error) {
    return error.result;
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception&) {
    return CUDA_ERROR_OPERATING_SYSTEM;
  }
}

// `mutex` is held.
void BeginCall(FunctionId id, bool wildcard, bool needs_init) {
  Library& library = TheLibrary();
  if (library.machine == nullptr) library.machine = Machine::Open(library.dir);
  if (library.machine != nullptr) {
    const int fault = library.machine->BeginCall(id, wildcard);
    Require(fault == 0, static_cast<CUresult>(fault));
  }
  Require(library.initialized || !needs_init, CUDA_ERROR_NOT_INITIALIZED);
}

template <FunctionId kId, typename Body>
CUresult Call(const Body& body) {
  const std::lock_guard lock(TheLibrary().mutex);
  try {
    BeginCall(kId, !DescribesErrors(kId), !WorksBeforeInit(kId));
    body();
    return CUDA_SUCCESS;
  } catch (...) {
    if (std::current_exception() == nullptr) throw;  // The thread is being cancelled.
    return CurrentError();
  }
}

// In a per-thread twin, the null stream is the thread's own.
template <bool kPerThread, typename T>
T Pass(T argument) {
  if constexpr (kPerThread && std::is_same_v<T, CUstream>) {
    if (argument == nullptr) return CU_STREAM_PER_THREAD;
  }
  return argument;
}

}  // namespace

#define SIM_EXPORT(name, suffix, stream, version, arity, implementation)                           \
  CUresult Export_##name##suffix##stream(SIM_PARAMS_##arity(PFN_##name##_v##version##stream)) asm( \
      #name #suffix #stream);                                                                      \
  CUresult Export_##name##suffix##stream(SIM_PARAMS_##arity(PFN_##name##_v##version##stream)) {    \
    return Call<IdOf(#name)>(                                                                      \
        [&] { implementation(SIM_ARGS_##arity(Pass<sizeof(#stream) != 1>)); });                    \
  }
SIM_CUDA_ENTRY_POINTS(SIM_EXPORT)
#undef SIM_EXPORT

extern "C" CUresult gpusliceSimGrowContext(int64_t bytes) {
  return Call<IdOf("gpusliceSimGrowContext")>([&] { GrowContext(bytes); });
}

Process& Self() { return *TheLibrary().process; }

void Unlocked(const std::function<void()>& wait) {
  TheLibrary().mutex.unlock();
  wait();
  TheLibrary().mutex.lock();
}

uint64_t NextId() {
  static uint64_t last = 0x1000;  // Clear of the special stream handles.
  return last += 0x10;
}

void Init(unsigned flags) {
  Library& library = TheLibrary();
  Require(flags == 0);
  Require(!library.forked, CUDA_ERROR_NOT_INITIALIZED);
  if (library.initialized) return;
  Require(library.machine != nullptr && library.machine->spec().driver_loaded,
          CUDA_ERROR_NO_DEVICE);
  if (library.process == nullptr) library.process = new Process(*library.machine);
  const std::optional<uint32_t> record = Self().processes.Join();
  if (!record) throw Error{CUDA_ERROR_OUT_OF_MEMORY};
  Self().record_index = *record;
  FindDevices();
  library.initialized = true;
}

void DriverGetVersion(int* version) { Deref(version) = kCudaVersion; }

void GetProcAddress(const char* symbol, void** function, int version, cuuint64_t flags,
                    CUdriverProcAddressQueryResult* status) {
  struct Row {
    std::string_view name;
    bool per_thread;
    int version;
    void* function;
  };
#define SIM_ROW(name, suffix, stream, since, arity, implementation) \
  {#name, sizeof(#stream) != 1, since, reinterpret_cast<void*>(&Export_##name##suffix##stream)},
  static const Row kRows[] = {SIM_CUDA_ENTRY_POINTS(SIM_ROW)};
#undef SIM_ROW

  Require(symbol != nullptr && function != nullptr && version <= kCudaVersion &&
          flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  const std::string_view name = symbol;
  auto outcome = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  *function = nullptr;
  // A function's rows run from old to new, each followed by its twin, so the last match is best.
  for (const Row& row : kRows) {
    if (row.name != name) continue;
    outcome = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    if (row.version <= version && (per_thread || !row.per_thread)) *function = row.function;
  }
  if (status != nullptr) *status = *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : outcome;
}

void GetProcAddressV1(const char* symbol, void** function, int version, cuuint64_t flags) {
  GetProcAddress(symbol, function, version, flags, nullptr);
  Require(*function != nullptr, CUDA_ERROR_NOT_FOUND);
}

}  // namespace gpuslice::sim::cuda
