// Questions about a pointer. The driver sees an arena pointer as a spot in a mapped chunk, and the
// program must see what cuMemAlloc gave it.

#include <cstring>

#include "client/shim/handlers.h"

namespace gpuslice::shim {
namespace {

// An address that is never mapped, for the driver's own answer about a freed pointer.
constexpr CUdeviceptr kNowhere = 1;

template <typename Value>
void Store(void* target, Value value) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): the value may be a handle.
  if (target != nullptr) std::memcpy(target, &value, sizeof(value));
}

// The agent sets the flag wherever it can, but the driver doesn't show it to an importer.
int ChunksAllowRdma(const Runtime& rt, size_t gpu) {
  int supported = 0;
  rt.driver.cuDeviceGetAttribute(&supported,
                                 CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
                                 rt.gpus[gpu].device.value_or(0));
  return supported;
}

// Returns whether the attribute is one that the driver has wrong, and stores it if so.
bool Describe(const Runtime& rt, const Allocation& allocation, CUpointer_attribute attribute,
              void* value) {
  const CUdeviceptr first_page = allocation.address / kPage * kPage;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      Store(value, allocation.context);
      return true;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      Store(value, allocation.buffer_id);
      return true;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      Store(value, allocation.address);
      return true;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      Store(value, allocation.size);
      return true;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      Store(value, first_page);
      return true;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      Store(value,
            RoundUp(static_cast<Bytes>(allocation.address - first_page) + allocation.size, kPage));
      return true;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      Store(value, int{1});
      return true;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      Store(value, uint64_t{CU_MEM_HANDLE_TYPE_NONE});
      return true;
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
      Store(value, ChunksAllowRdma(rt, allocation.gpu));
      return true;
    default:
      return false;
  }
}

// Returns the allocation at `address`, which becomes kNowhere if it is a freed arena pointer.
// A named buffer is left to the driver: it has no context, and doesn't claim to be cuMemAlloc's.
std::optional<Allocation> Resolve(Runtime& rt, CUdeviceptr& address) {
  const std::optional<Allocation> allocation = rt.Find(address);
  if (!allocation && rt.InArenas(address)) address = kNowhere;
  return allocation && allocation->context != nullptr ? allocation : std::nullopt;
}

}  // namespace

CUresult GetAddressRange(Runtime& rt, decltype(&cuMemGetAddressRange_v2) real, CUdeviceptr* base,
                         size_t* size, CUdeviceptr address) {
  const std::optional<Allocation> allocation = Resolve(rt, address);
  if (!allocation) return real(base, size, address);
  Store(base, allocation->address);
  Store(size, allocation->size);
  return CUDA_SUCCESS;
}

CUresult GetPointerAttribute(Runtime& rt, decltype(&cuPointerGetAttribute) real, void* value,
                             CUpointer_attribute attribute, CUdeviceptr address) {
  const std::optional<Allocation> allocation = Resolve(rt, address);
  if (allocation && value != nullptr && Describe(rt, *allocation, attribute, value))
    return CUDA_SUCCESS;
  return real(value, attribute, address);
}

CUresult GetPointerAttributes(Runtime& rt, decltype(&cuPointerGetAttributes) real, unsigned count,
                              CUpointer_attribute* attributes, void** values, CUdeviceptr address) {
  const std::optional<Allocation> allocation = Resolve(rt, address);
  const CUresult result = real(count, attributes, values, address);
  for (unsigned i = 0; allocation && result == CUDA_SUCCESS && i < count; ++i) {
    Describe(rt, *allocation, attributes[i], values[i]);
  }
  return result;
}

CUresult SetPointerAttribute(Runtime& rt, decltype(&cuPointerSetAttribute) real, const void* value,
                             CUpointer_attribute attribute, CUdeviceptr address) {
  // The driver refuses to set this on mapped chunks, and reports it as always on for them.
  if (Resolve(rt, address) && value != nullptr && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
    return CUDA_SUCCESS;
  return real(value, attribute, address);
}

}  // namespace gpuslice::shim
