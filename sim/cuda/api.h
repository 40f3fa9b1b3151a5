#pragma once

// This declares the older versions of functions too, and stops cuda.h from renaming any.
#define __CUDA_API_VERSION_INTERNAL
#include <cudaTypedefs.h>

#include "sim/entry_points.h"
#include "sim/exports.h"

namespace gpuslice::sim::cuda {

// Ends a call with `result`. It never leaves the library.
struct Error {
  CUresult result;
};

inline void Require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Error{otherwise};
}

// A pointer parameter that must not be null.
template <typename T>
T& Deref(T* pointer) {
  Require(pointer != nullptr);
  return *pointer;
}

#define SIM_DECLARE(name, suffix, stream, version, arity, implementation) \
  Signature<PFN_##name##_v##version##stream>::Implementation implementation;
SIM_CUDA_ENTRY_POINTS(SIM_DECLARE)
#undef SIM_DECLARE

}  // namespace gpuslice::sim::cuda
