#include <algorithm>
#include <set>
#include <stdexcept>

#include "sim/entry_points.h"
#include "sim/install.h"
#include "sim/machine.h"
#include "sim/memory_table.h"

namespace gpuslice::sim {
namespace {

constexpr int kFallenOffTheBus = 79;

FunctionId KnownFunction(std::string_view function) {
#define SIM_ID(name, ...) IdOf(#name),
  static constexpr FunctionId kKnown[] = {SIM_CUDA_ENTRY_POINTS(SIM_ID)
                                              SIM_NVML_ENTRY_POINTS(SIM_ID)};
#undef SIM_ID
  const FunctionId id = IdOf(function);
  if (std::ranges::find(kKnown, id) == std::end(kKnown)) {
    throw std::runtime_error("the simulated driver has no function " + std::string(function));
  }
  return id;
}

}  // namespace

Control::Control(const std::filesystem::path& dir) : machine_(Machine::Open(dir)) {
  if (machine_ == nullptr) throw std::runtime_error("no simulated machine in " + dir.string());
  memory_ = std::make_unique<MemoryTable>(*machine_);
}

Control::~Control() = default;

void Control::Fail(const Fault& fault) {
  if (fault.result == 0 || fault.nth < 1 || fault.times < 1) {
    throw std::runtime_error("a fault's result can't be 0, and nth and times start at 1");
  }
  FaultRecord record{
      .function = fault.function.empty() ? kAnyFunction : KnownFunction(fault.function),
      .result = fault.result,
      .pid = fault.pid,
      .skip = fault.nth - 1,
      .times = fault.times};
  if (fault.program.size() >= record.program.size()) {
    throw std::runtime_error("the program name is too long: " + fault.program);
  }
  std::ranges::copy(fault.program, record.program.begin());

  const Machine::Lock lock(*machine_);
  State& state = machine_->state();
  auto* free = std::ranges::find(state.faults, 0, &FaultRecord::times);
  if (free == state.faults.end()) throw std::runtime_error("too many faults are pending");
  *free = record;
  state.faults_armed = true;
}

int Control::PendingFaults() const {
  const Machine::Lock lock(*machine_);
  return std::ranges::count_if(machine_->state().faults,
                               [](const FaultRecord& fault) { return fault.times > 0; });
}

void Control::ClearFaults() {
  const Machine::Lock lock(*machine_);
  machine_->state().faults = {};
  machine_->state().faults_armed = false;
}

uint64_t Control::Calls(std::string_view function) const {
  if (!function.empty()) return machine_->Calls(KnownFunction(function));
  uint64_t calls = 0;
#define SIM_ID(name, ...) IdOf(#name),
  std::set<FunctionId> functions = {SIM_CUDA_ENTRY_POINTS(SIM_ID)};
#undef SIM_ID
  functions.erase(IdOf("cuGetErrorName"));
  functions.erase(IdOf("cuGetErrorString"));
  for (const FunctionId id : functions) calls += machine_->Calls(id);
  return calls;
}

int Control::GpuCount() const { return machine_->spec().gpus; }

std::string Control::Uuid(int gpu) const {
  CheckGpu(gpu);
  return machine_->UuidText(gpu);
}

int64_t Control::FreeMemory(int gpu) {
  CheckGpu(gpu);
  return memory_->FreeBytes(gpu);
}

int64_t Control::RdmaMemory(int gpu) {
  FreeMemory(gpu);  // Removes the allocations that have ended.
  const Machine::Lock lock(*machine_);
  const State& state = machine_->state();
  int64_t bytes = 0;
  for (uint32_t i = 0; i < state.memory_records; ++i) {
    const MemoryRecord& record = state.memory[i];
    if (record.serial != 0 && record.traits.gpu == gpu && record.traits.rdma) bytes += record.size;
  }
  return bytes;
}

void Control::RaiseXid(int gpu, int xid) {
  CheckGpu(gpu);
  machine_->RaiseXid(gpu, xid);
}

void Control::LoseGpu(int gpu) {
  CheckGpu(gpu);
  machine_->state().gpus[gpu].lost = true;
  machine_->RaiseXid(gpu, kFallenOffTheBus);
}

void Control::RestoreGpu(int gpu) {
  CheckGpu(gpu);
  machine_->state().gpus[gpu].lost = false;
}

void Control::CheckGpu(int gpu) const {
  if (gpu < 0 || gpu >= GpuCount()) {
    throw std::runtime_error("the simulated machine has no GPU " + std::to_string(gpu));
  }
}

}  // namespace gpuslice::sim
