// cuCheckpointProcess*, for this process or another of its slice.

#include "client/shim/hooks/handlers.h"
#include "client/shim/runtime/startup.h"

namespace gpuslice::shim {
namespace {

using wire::Order;

// Has another process carry out `order`, if it is one of the slice's.
CUresult Command(Connection& connection, int pid, Order order) {
  constexpr Bytes kNotSent = -1;
  Bytes done_before = kNotSent;
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    const uint64_t epoch = connection.epoch();
    const std::optional<Answer> answer = connection.Ask(
        {.head = {.op = wire::Op::kOrder,
                  .token = static_cast<uint64_t>(pid),
                  .bytes = done_before != kNotSent ? 0 : static_cast<uint8_t>(order)}});
    if (answer && answer->head.result == wire::Result::kNotFound) return CUDA_SUCCESS;
    if (epoch != connection.epoch()) done_before = kNotSent;  // The order may be lost.
    if (ResultOf(answer) == kTryAgain || epoch != connection.epoch()) continue;
    if (!answer || ResultOf(answer) != CUDA_SUCCESS) return ResultOf(answer);
    if (done_before != kNotSent && answer->head.used != done_before)
      return static_cast<CUresult>(answer->head.bytes);
    done_before = answer->head.used;
  }
}

CUresult Resume(Runtime& rt, int pid) {
  return pid == getpid() ? rt.suspension.Resume() : Command(*rt.connection, pid, Order::kResume);
}

// The driver doesn't need cuInit for these calls, but the way to the agent does.
Runtime* Start(CUresult& why) {
  Runtime* rt = GetRuntime(why);
  if (rt == nullptr) why = InitRuntime([] { return RealDriver().cuInit(0); });
  return why == CUDA_SUCCESS ? GetRuntime(why) : nullptr;
}

bool IsRunning(const Runtime& rt, int pid) {
  CUprocessState state = CU_PROCESS_STATE_FAILED;
  return rt.driver.cuCheckpointProcessGetState(pid, &state) == CUDA_SUCCESS &&
         state == CU_PROCESS_STATE_RUNNING;
}

}  // namespace

CUresult LockProcess(decltype(&cuCheckpointProcessLock) real, int pid,
                     CUcheckpointLockArgs* arguments) {
  CUresult result = CUDA_SUCCESS;
  Runtime* rt = Start(result);
  if (rt == nullptr) return result;
  if (!IsRunning(*rt, pid)) return real(pid, arguments);
  result = pid == getpid() ? rt->Suspend(arguments != nullptr ? *arguments : CUcheckpointLockArgs{})
                           : Command(*rt->connection, pid, Order::kSuspend);
  if (result != CUDA_SUCCESS) return result;
  result = real(pid, arguments);
  if (result != CUDA_SUCCESS) Resume(*rt, pid);
  return result;
}

CUresult UnlockProcess(decltype(&cuCheckpointProcessUnlock) real, int pid,
                       CUcheckpointUnlockArgs* arguments) {
  CUresult result = CUDA_SUCCESS;
  Runtime* rt = Start(result);
  if (rt == nullptr) return result;
  result = real(pid, arguments);
  // It may have been unlocked before, and have failed to map its chunks.
  const CUresult resumed = IsRunning(*rt, pid) ? Resume(*rt, pid) : CUDA_SUCCESS;
  return resumed != CUDA_SUCCESS ? resumed : result;
}

}  // namespace gpuslice::shim
