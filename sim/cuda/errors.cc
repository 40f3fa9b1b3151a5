// Names and descriptions of the results that the simulator gives, or that a test may inject.

#include <algorithm>
#include <iterator>

#include "sim/cuda/api.h"

namespace gpuslice::sim::cuda {
namespace {

struct ErrorText {
  CUresult result;
  const char* name;
  const char* description;
};

#define SIM_ERROR(result, description) \
  { result, #result, description }
constexpr ErrorText kErrors[] = {
    SIM_ERROR(CUDA_SUCCESS, "no error"),
    SIM_ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    SIM_ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    SIM_ERROR(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    SIM_ERROR(CUDA_ERROR_DEINITIALIZED, "driver shutting down"),
    SIM_ERROR(CUDA_ERROR_DEVICE_UNAVAILABLE, "the device is busy or unavailable"),
    SIM_ERROR(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    SIM_ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    SIM_ERROR(CUDA_ERROR_INVALID_IMAGE, "invalid image"),
    SIM_ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    SIM_ERROR(CUDA_ERROR_MAP_FAILED, "mapping failed"),
    SIM_ERROR(CUDA_ERROR_ALREADY_MAPPED, "already mapped"),
    SIM_ERROR(CUDA_ERROR_NOT_MAPPED, "not mapped"),
    SIM_ERROR(CUDA_ERROR_ECC_UNCORRECTABLE, "uncorrectable ECC error"),
    SIM_ERROR(CUDA_ERROR_UNSUPPORTED_LIMIT, "unsupported limit"),
    SIM_ERROR(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "no peer access between these devices"),
    SIM_ERROR(CUDA_ERROR_OPERATING_SYSTEM, "an operating system call failed"),
    SIM_ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    SIM_ERROR(CUDA_ERROR_ILLEGAL_STATE, "not possible in the present state"),
    SIM_ERROR(CUDA_ERROR_NOT_FOUND, "not found"),
    SIM_ERROR(CUDA_ERROR_NOT_READY, "device not ready"),
    SIM_ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
    SIM_ERROR(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    SIM_ERROR(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, "peer access is not enabled"),
    SIM_ERROR(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    SIM_ERROR(CUDA_ERROR_LAUNCH_FAILED, "launch failure"),
    SIM_ERROR(CUDA_ERROR_NOT_PERMITTED, "operation not permitted"),
    SIM_ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    SIM_ERROR(CUDA_ERROR_SYSTEM_NOT_READY, "system not yet initialized"),
    SIM_ERROR(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "the library and the kernel driver don't match"),
    SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted during stream capture"),
    SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error ended the capture"),
    SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
              "the legacy stream would wait for a capturing stream"),
    SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture belongs to another thread"),
    SIM_ERROR(CUDA_ERROR_TIMEOUT, "timed out"),
    SIM_ERROR(CUDA_ERROR_UNKNOWN, "unknown error"),
};
#undef SIM_ERROR

const ErrorText& Find(CUresult result) {
  const ErrorText* found = std::ranges::find(kErrors, result, &ErrorText::result);
  Require(found != std::end(kErrors));
  return *found;
}

}  // namespace

void GetErrorName(CUresult result, const char** name) {
  Deref(name) = nullptr;
  *name = Find(result).name;
}

void GetErrorString(CUresult result, const char** description) {
  Deref(description) = nullptr;
  *description = Find(result).description;
}

}  // namespace gpuslice::sim::cuda
