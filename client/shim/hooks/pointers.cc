// Questions about a pointer. The driver sees an arena pointer as a spot in a mapped chunk, and a
// reused one as it was first allocated. The program must see what cuMemAlloc gave it.

#include <cstring>
#include <utility>

#include "client/shim/hooks/handlers.h"

namespace gpuslice::shim {
namespace {

// An address that is never mapped, for the driver's own answer about a freed pointer.
constexpr CUdeviceptr kNowhere = 1;

template <typename Value>
void Store(void* target, Value value) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): the value may be a handle.
  if (target != nullptr) std::memcpy(target, &value, sizeof(value));
}

int DeviceAttribute(const Runtime& rt, size_t gpu, CUdevice_attribute attribute) {
  int value = 0;
  rt.driver.cuDeviceGetAttribute(&value, attribute, rt.gpus[gpu].device.value_or(0));
  return value;
}

// Returns whether the attribute is one that the driver has wrong, and stores it if so.
bool Describe(const Runtime& rt, const Allocation& allocation, CUpointer_attribute attribute,
              void* value) {
  if (!allocation.in_chunks && attribute != CU_POINTER_ATTRIBUTE_BUFFER_ID &&
      attribute != CU_POINTER_ATTRIBUTE_RANGE_SIZE) {
    return false;
  }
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
      Store(value, int{!allocation.imported});
      return true;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      Store(value, uint64_t{CU_MEM_HANDLE_TYPE_NONE});
      return true;
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
      // The agent sets the flag wherever it can, but the driver doesn't show it to an importer.
      Store(value,
            allocation.imported
                ? 0
                : DeviceAttribute(rt, allocation.gpu,
                                  CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED));
      return true;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      Store(value, int{allocation.sync_memops});
      return true;
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      Store(value, allocation.size > kLargestSmall ? allocation.buffer_id : uint64_t{first_page});
      return true;
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
      // The driver says yes on a GPU with no such engine. A real one can't read the chunks.
      Store(value, int{!allocation.imported &&
                       DeviceAttribute(rt, allocation.gpu,
                                       CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK) == 0});
      return true;
    default:
      return false;
  }
}

// Returns the allocation at `address` if the driver has it wrong. The address becomes kNowhere if
// it is in memory that only the shim has. A named buffer is left to the driver: it has no context,
// and doesn't claim to be cuMemAlloc's.
std::optional<Allocation> Resolve(Runtime& rt, CUdeviceptr& address) {
  if (const std::optional<Allocation> allocation = rt.Find(address))
    return allocation->context != nullptr ? allocation : std::nullopt;
  const std::optional<LentPointer> lent = rt.lent.Find(address);
  const bool rounded = lent && lent->buffer_id != 0;
  if (rounded && address < lent->address + lent->size) {
    return Allocation{.address = lent->address,
                      .size = lent->size,
                      .context = lent->context,
                      .buffer_id = lent->buffer_id,
                      .in_chunks = false};
  }
  if (rounded || rt.InArenas(address) || rt.loan_cache.HasAddress(address)) address = kNowhere;
  return std::nullopt;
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
  // An older driver doesn't know the later attributes.
  if (allocation && attribute >= CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID) {
    if (const CUresult known = real(value, attribute, address); known != CUDA_SUCCESS) return known;
  }
  if (allocation && value != nullptr && Describe(rt, *allocation, attribute, value))
    return CUDA_SUCCESS;
  return real(value, attribute, address);
}

CUresult GetPointerAttributes(Runtime& rt, decltype(&cuPointerGetAttributes) real, unsigned count,
                              CUpointer_attribute* attributes, void** values, CUdeviceptr address) {
  const CUdeviceptr given = address;
  const std::optional<Allocation> allocation = Resolve(rt, address);
  const CUresult result = real(count, attributes, values, address);
  for (unsigned i = 0; result == CUDA_SUCCESS && i < count; ++i) {
    if (allocation) Describe(rt, *allocation, attributes[i], values[i]);
    // The driver takes an address that it doesn't know for the host's.
    if (address != given && attributes[i] == CU_POINTER_ATTRIBUTE_HOST_POINTER)
      Store(values[i], given);
  }
  return result;
}

CUresult SetPointerAttribute(Runtime& rt, decltype(&cuPointerSetAttribute) real, const void* value,
                             CUpointer_attribute attribute, CUdeviceptr address) {
  const std::optional<Allocation> allocation = Resolve(rt, address);
  rt.lent.NeverReuse(address);
  if (!allocation || !allocation->in_chunks || value == nullptr ||
      attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
    return real(value, attribute, address);
  // The driver refuses to set this on mapped chunks, for which it is always on.
  auto set = [&](Allocation& found) {
    found.sync_memops = *static_cast<const unsigned*>(value) != 0;
  };
  if (allocation->imported) {
    rt.views.Update(address, set);
  } else {
    rt.gpus[allocation->gpu].arena->Update(address, set);
  }
  return CUDA_SUCCESS;
}

CUresult GetAccess(Runtime& rt, decltype(&cuMemGetAccess) real, unsigned long long* flags,
                   const CUmemLocation* location, CUdeviceptr address) {
  const std::optional<Allocation> allocation = Resolve(rt, address);
  const CUresult result = real(flags, location, address);
  if (allocation && allocation->in_chunks && result == CUDA_SUCCESS)
    *flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
  return result;
}

}  // namespace gpuslice::shim
