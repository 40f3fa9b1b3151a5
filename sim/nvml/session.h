#pragma once

#define NVML_NO_UNVERSIONED_FUNC_DEFS  // Declares the older versions under their own names.
#include <nvml.h>

#include <bitset>
#include <map>
#include <mutex>
#include <vector>

#include "sim/entry_points.h"
#include "sim/exports.h"
#include "sim/memory_table.h"
#include "sim/process_table.h"

// All that NVML knows in this process. One mutex, taken by every export, guards it.
namespace gpuslice::sim::nvml {

// Ends a call with `result`. It never leaves the library.
struct Error {
  nvmlReturn_t result;
};

inline void Require(bool condition, nvmlReturn_t otherwise = NVML_ERROR_INVALID_ARGUMENT) {
  if (!condition) throw Error{otherwise};
}

// A pointer parameter that must not be null.
template <typename T>
T& Deref(T* pointer) {
  Require(pointer != nullptr);
  return *pointer;
}

struct EventSet {
  std::bitset<kMaxGpus> gpus;
  uint32_t seen;  // How many of the machine's XIDs it has been through.
};

struct Session {
  explicit Session(Machine& shared) : machine(shared), memory(shared), processes(shared) {}

  Machine& machine;
  MemoryTable memory;
  ProcessTable processes;
  std::vector<int> gpus;  // Minor numbers, by index.
  std::map<nvmlEventSet_t, EventSet> event_sets;
  uintptr_t last_event_set = 0;
};

// Valid from nvmlInit on.
Session& Self();
std::mutex& Mutex();

nvmlDevice_t HandleOf(int gpu);
// The minor number of a GPU that isn't lost.
int GpuOf(nvmlDevice_t device);

#define SIM_DECLARE(symbol, arity, implementation) \
  Signature<decltype(&::symbol)>::Implementation implementation;
SIM_NVML_ENTRY_POINTS(SIM_DECLARE)
#undef SIM_DECLARE

}  // namespace gpuslice::sim::nvml
