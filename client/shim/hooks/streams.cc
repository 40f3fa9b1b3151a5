// Stream-ordered allocation, and the end of a capture.

#include "client/shim/hooks/handlers.h"

namespace gpuslice::shim {
namespace {

bool IsCapturing(const Runtime& rt, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return rt.captures.any() && (rt.driver.cuStreamIsCapturing(stream, &status) != CUDA_SUCCESS ||
                               status != CU_STREAM_CAPTURE_STATUS_NONE);
}

// Returns the device whose default pool `pool` is, which may be outside the slice.
std::optional<CUdevice> DefaultFor(const Runtime& rt, CUmemoryPool pool) {
  const RelaxedCapture relaxed(rt.driver);
  int count = 0;
  rt.driver.cuDeviceGetCount(&count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    CUmemoryPool standard = nullptr;
    if (rt.driver.cuDeviceGet(&device, ordinal) == CUDA_SUCCESS &&
        rt.driver.cuDeviceGetDefaultMemPool(&standard, device) == CUDA_SUCCESS &&
        standard == pool) {
      return device;
    }
  }
  return std::nullopt;
}

std::optional<CUmemoryPool> PoolOf(Runtime& rt, CUstream stream) {
  const RelaxedCapture relaxed(rt.driver);
  const std::optional<size_t> gpu = rt.GpuOf(stream);
  CUmemoryPool pool = nullptr;
  if (!gpu || rt.driver.cuDeviceGetMemPool(&pool, *rt.gpus[*gpu].device) != CUDA_SUCCESS)
    return std::nullopt;
  return pool;
}

// Runs `get`, which sets `*pool` to a pool of this kind, and charges that pool from then on.
CUresult Track(Runtime& rt, const CUmemoryPool* pool, CUmemLocation location,
               CUmemAllocationType type, const Lender::Call& get) {
  const bool managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED;
  std::optional<size_t> gpu;
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
    gpu = rt.GpuOf(location.id);
    if (!gpu) return CUDA_ERROR_INVALID_DEVICE;
  } else if (managed) {
    gpu = rt.CurrentGpu().value_or(0);  // Wherever it prefers to be, it can move to the GPU.
  }
  const CUresult result = get();
  if (result == CUDA_SUCCESS && gpu) rt.pools.Add(*pool, *gpu, managed);
  return result;
}

}  // namespace

CUresult PoolCreate(Runtime& rt, decltype(&cuMemPoolCreate) real, CUmemoryPool* pool,
                    const CUmemPoolProps* properties) {
  auto create = [&] { return real(pool, properties); };
  return properties == nullptr
             ? create()
             : Track(rt, pool, properties->location, properties->allocType, create);
}

CUresult GetPool(Runtime& rt, decltype(&cuMemGetMemPool) real, CUmemoryPool* pool,
                 CUmemLocation* location, CUmemAllocationType type) {
  auto get = [&] { return real(pool, location, type); };
  return location == nullptr ? get() : Track(rt, pool, *location, type, get);
}

CUresult PoolDestroy(Runtime& rt, decltype(&cuMemPoolDestroy) real, CUmemoryPool pool) {
  return rt.pools.Destroy(pool, [&] { return real(pool); });
}

CUresult AllocInStream(Runtime& rt, const CUdeviceptr* address, size_t size,
                       std::optional<CUmemoryPool> pool, CUstream stream,
                       const Lender::Call& allocate) {
  // A captured allocation takes its memory when its graph is launched.
  if (address == nullptr || size == 0 || IsCapturing(rt, stream)) return allocate();
  if (!pool) pool = PoolOf(rt, stream);
  if (!pool) return allocate();
  auto undo = [&] {
    const RelaxedCapture relaxed(rt.driver);
    rt.driver.cuMemFreeAsync(*address, stream);
    rt.driver.cuStreamSynchronize(stream);
  };
  if (const auto result = rt.pools.Allocate(*pool, Clamped(size), allocate, std::ref(undo)))
    return *result;
  const std::optional<CUdevice> device = DefaultFor(rt, *pool);
  if (!device) return allocate();  // It is on the host.
  const std::optional<size_t> gpu = rt.GpuOf(*device);
  if (!gpu) return CUDA_ERROR_INVALID_DEVICE;
  rt.pools.Add(*pool, *gpu, /*managed=*/false);
  return AllocInStream(rt, address, size, pool, stream, allocate);
}

CUresult FreeInStream(Runtime& rt, CUdeviceptr address, CUstream stream, const Lender::Call& free) {
  const std::optional<Allocation> allocation = rt.FindInArenas(address);
  if (!allocation || allocation->address != address) return FreeLent(rt, address, free);
  if (IsCapturing(rt, stream)) return CUDA_ERROR_INVALID_VALUE;  // A graph frees only its own.
  if (const CUresult allowed = rt.CheckCaptures(); allowed != CUDA_SUCCESS) return allowed;
  const RelaxedCapture relaxed(rt.driver);
  const CUresult result = rt.driver.cuStreamSynchronize(stream);
  if (result != CUDA_SUCCESS) return result;
  return rt.gpus[allocation->gpu].arena->Free(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult EndCapture(Runtime& rt, decltype(&cuStreamEndCapture) real, CUstream stream,
                    CUgraph* graph) {
  const CUresult result = real(stream, graph);
  // In doubt the capture counts as active, which only makes cuMemFree slower.
  if (result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
      result == CUDA_ERROR_STREAM_CAPTURE_UNJOINED) {
    rt.captures.End();
  }
  return result;
}

}  // namespace gpuslice::shim
