#include "client/shim/runtime/suspension.h"

#include "client/shim/runtime/checkpoint_barrier.h"
#include "client/shim/runtime/used_code.h"
#include "client/shim/support/slice_dir.h"

namespace gpuslice::shim {

CUresult Suspension::AwaitIdle(CUcheckpointLockArgs arguments) {
  if (driver_.cuCheckpointProcessLock == nullptr) return CUDA_ERROR_NOT_SUPPORTED;
  // A thread that has just passed the barrier needs a moment to reach the driver.
  for (int round = 0; round < 2; ++round) {
    UsedCode::ForgetSure();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  // The driver's lock waits for the calls under way, and for the work of every context.
  const CUresult result = driver_.cuCheckpointProcessLock(getpid(), &arguments);
  CUcheckpointUnlockArgs none{};
  return result == CUDA_SUCCESS ? driver_.cuCheckpointProcessUnlock(getpid(), &none) : result;
}

CUresult Suspension::Park() {
  std::vector<MappedPiece> pieces;
  for (Heap* heap : heaps_) heap->Pause(pieces);
  views_.Pause(pieces);
  for (MappedPiece& mapped : pieces) {
    std::optional<Answer> answer =
        connection_.Ask({.head = {.op = wire::Op::kFetch}, .entries = {mapped.piece->chunk}});
    if (!answer || answer->head.result != wire::Result::kOk) {
      Warn(
          "cannot checkpoint: the agent and the keeper have restarted together since this process "
          "got its memory");
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    if (answer->fds.empty()) {
      Warn("this process has too many open files for a checkpoint; raise its limit");
      return CUDA_ERROR_OPERATING_SYSTEM;
    }
    const CUdeviceptr address = mapped.piece->mapping.address();
    parked_.push_back({std::move(mapped), address, std::move(answer->fds[0])});
  }
  for (const Parked& parked : parked_) {
    parked.mapped.piece->mapping.Reset();
    parked.mapped.piece->memory.Reset();
  }
  return CUDA_SUCCESS;
}

void Suspension::Reopen() {
  parked_.clear();
  views_.Resume();
  for (Heap* heap : heaps_) heap->Resume();
  CheckpointBarrier::Open();
}

CUresult Suspension::Suspend(const CUcheckpointLockArgs& arguments) {
  const Lock lock(mutex_);
  if (suspended_) return CUDA_SUCCESS;
  CheckpointBarrier::Close();
  CUresult result = AwaitIdle(arguments);
  if (result == CUDA_SUCCESS) result = Park();
  suspended_ = result == CUDA_SUCCESS;
  if (suspended_) {
    connection_.SetSuspended(true);
  } else {
    Reopen();
  }
  return result;
}

CUresult Suspension::Resume() {
  const Lock lock(mutex_);
  if (!suspended_) return CUDA_SUCCESS;
  for (; !parked_.empty(); parked_.pop_back()) {
    const auto& [mapped, address, fd] = parked_.back();
    CUresult result = mapped.piece->memory.Import(driver_, fd.get());
    if (result == CUDA_SUCCESS && address != 0)
      result = MapPieces(driver_, address, {mapped.piece, 1}, mapped.devices, mapped.access);
    // The barrier stays closed, and the next call goes on from here.
    if (result != CUDA_SUCCESS) return result == kNoRoomToMap ? CUDA_ERROR_OUT_OF_MEMORY : result;
  }
  suspended_ = false;
  connection_.SetSuspended(false);
  Reopen();
  return CUDA_SUCCESS;
}

}  // namespace gpuslice::shim
