// Event sets. XIDs are the only events.

#include "sim/nvml/session.h"

namespace gpuslice::sim::nvml {
namespace {

constexpr unsigned long long kSupported =
    nvmlEventTypeXidCriticalError | nvmlEventTypeSingleBitEccError | nvmlEventTypeDoubleBitEccError;

EventSet& GetSet(nvmlEventSet_t set) {
  const auto found = Self().event_sets.find(set);
  Require(found != Self().event_sets.end());
  return found->second;
}

std::optional<XidRecord> NextXid(EventSet& set) {
  const State& state = Self().machine.state();
  if (set.seen == state.xid_count) return std::nullopt;
  const Machine::Lock lock(Self().machine);
  const uint32_t count = state.xid_count;
  if (count - set.seen > state.xids.size()) set.seen = count - state.xids.size();
  while (set.seen != count) {
    const XidRecord& record = state.xids[set.seen++ % state.xids.size()];
    if (set.gpus[record.gpu]) return record;
  }
  return std::nullopt;
}

}  // namespace

void EventSetCreate(nvmlEventSet_t* set) {
  Deref(set) = reinterpret_cast<nvmlEventSet_t>(++Self().last_event_set);
  Self().event_sets[*set].seen = Self().machine.state().xid_count;
}

void EventSetFree(nvmlEventSet_t set) { Require(Self().event_sets.erase(set) == 1); }

void DeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long* types) {
  GpuOf(device);
  Deref(types) = kSupported;
}

void DeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t handle) {
  const int gpu = GpuOf(device);
  EventSet& set = GetSet(handle);
  Require((types & ~kSupported) == 0, NVML_ERROR_NOT_SUPPORTED);
  if ((types & nvmlEventTypeXidCriticalError) != 0) set.gpus.set(gpu);
}

void EventSetWait(nvmlEventSet_t handle, nvmlEventData_t* event, unsigned timeout_ms) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(timeout_ms);
  const Machine& machine = Self().machine;
  Require(event != nullptr);
  while (true) {
    EventSet& set = GetSet(handle);
    if (const std::optional<XidRecord> record = NextXid(set)) {
      *event = {HandleOf(record->gpu), nvmlEventTypeXidCriticalError,
                static_cast<unsigned>(record->xid), 0xffffffff, 0xffffffff};
      return;
    }
    const uint32_t seen = set.seen;
    const Clock::duration left = deadline - Clock::now();
    Require(left.count() > 0, NVML_ERROR_TIMEOUT);
    Mutex().unlock();
    machine.WaitForXid(seen, left);
    Mutex().lock();
  }
}

}  // namespace gpuslice::sim::nvml
