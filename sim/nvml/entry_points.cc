// The exports of libnvidia-ml: what all calls have in common, and starting and stopping.

#include <pthread.h>

#include "sim/nvml/session.h"

namespace gpuslice::sim::nvml {
namespace {

// Never destroyed: other threads, and other libraries' destructors, may call in during exit.
struct Library {
  const std::filesystem::path dir = LibraryDir();
  std::mutex mutex;
  std::unique_ptr<Machine> machine;
  Session* session = nullptr;
  int references = 0;
};

Library& TheLibrary() {
  static Library& library = *new Library;
  return library;
}

// Runs at load, when a relative name still means what it meant to the loader.
__attribute__((constructor)) void Load() {
  TheLibrary();
  pthread_atfork([] { Mutex().lock(); }, [] { Mutex().unlock(); },
                 [] {
                   if (TheLibrary().session != nullptr) Self().memory.AfterFork();
                   Mutex().unlock();
                 });
}

void BeginCall(FunctionId id) {
  Library& library = TheLibrary();
  if (library.machine == nullptr) library.machine = Machine::Open(library.dir);
  if (library.machine != nullptr) {
    const int fault = library.machine->BeginCall(id, /*wildcard=*/false);
    Require(fault == 0, static_cast<nvmlReturn_t>(fault));
  }
  Require(library.references > 0 || id == IdOf("nvmlInit") || id == IdOf("nvmlInitWithFlags"),
          NVML_ERROR_UNINITIALIZED);
}

template <FunctionId kId, typename Body>
nvmlReturn_t Call(const Body& body) {
  const std::lock_guard lock(Mutex());
  try {
    BeginCall(kId);
    body();
    return NVML_SUCCESS;
  } catch (const Error& error) {
    return error.result;
  } catch (const std::exception&) {
    return NVML_ERROR_OPERATING_SYSTEM;
  }
}

}  // namespace

#define SIM_EXPORT(symbol, arity, implementation)                            \
  extern "C" nvmlReturn_t symbol(SIM_PARAMS_##arity(decltype(&::symbol))) {  \
    return Call<IdOf(#symbol)>([&] { implementation(SIM_ARGS_##arity()); }); \
  }
SIM_NVML_ENTRY_POINTS(SIM_EXPORT)
#undef SIM_EXPORT

extern "C" const char* nvmlErrorString(nvmlReturn_t result) {
  switch (result) {
    case NVML_SUCCESS:
      return "Success";
    case NVML_ERROR_UNINITIALIZED:
      return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT:
      return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED:
      return "Not Supported";
    case NVML_ERROR_NO_PERMISSION:
      return "Insufficient Permissions";
    case NVML_ERROR_NOT_FOUND:
      return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE:
      return "Insufficient Size";
    case NVML_ERROR_DRIVER_NOT_LOADED:
      return "Driver Not Loaded";
    case NVML_ERROR_TIMEOUT:
      return "Timeout";
    case NVML_ERROR_GPU_IS_LOST:
      return "GPU is lost";
    case NVML_ERROR_OPERATING_SYSTEM:
      return "The operating system has blocked the request";
    case NVML_ERROR_ARGUMENT_VERSION_MISMATCH:
      return "Argument Version Mismatch";
    default:
      return "Unknown Error";
  }
}

Session& Self() { return *TheLibrary().session; }

std::mutex& Mutex() { return TheLibrary().mutex; }

void Init() {
  Library& library = TheLibrary();
  Require(library.machine != nullptr && library.machine->spec().driver_loaded,
          NVML_ERROR_DRIVER_NOT_LOADED);
  if (library.session == nullptr) library.session = new Session(*library.machine);
  if (library.references == 0) Self().gpus = library.machine->VisibleGpus();
  ++library.references;
}

void InitWithFlags(unsigned) { Init(); }

void Shutdown() {
  if (--TheLibrary().references == 0) Self().event_sets.clear();
}

}  // namespace gpuslice::sim::nvml
